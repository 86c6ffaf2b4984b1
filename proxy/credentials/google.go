package credentials

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
)

const (
	googleKeyVariable = "GOOGLE_APPLICATION_CREDENTIALS"
	googleScope       = "https://www.googleapis.com/auth/cloud-platform"
	googleAccount     = "instance/service-accounts/default/"
)

// GoogleAccess is an access token and the account that it belongs to.
type GoogleAccess struct {
	Token, Email string
	Expiry       time.Time
}

// googleKey is a credentials file.
type googleKey struct {
	Type         google.CredentialsType `json:"type"`
	Email        string                 `json:"client_email"`
	Impersonates string                 `json:"service_account_impersonation_url"`
	text         []byte
}

// GoogleIDTokens returns ID tokens for an audience, from the key file that
// GOOGLE_APPLICATION_CREDENTIALS names, or else from the metadata server.
func GoogleIDTokens(audience string) *Source[string] {
	return &Source[string]{fetch: func(ctx context.Context) (string, time.Time, error) {
		key, err := readGoogleKey()
		if err != nil {
			return "", time.Time{}, err
		}
		if key == nil {
			token, err := askMetadata(ctx, "identity?format=full&audience="+url.QueryEscape(audience))
			return token, jwtExpiry(token), err
		}
		grant, err := google.JWTConfigFromJSON(key.text)
		if err != nil {
			return "", time.Time{}, &LoginError{
				Cause: googleKeyVariable + " does not name a service account's key, which an ID token needs",
				Fix:   "name such a key, or unset it to use the metadata server",
			}
		}
		grant.UseIDToken, grant.PrivateClaims = true, map[string]any{"target_audience": audience}
		token, err := googleToken(grant.TokenSource(withIssuerClient(ctx, nil)))
		return token.AccessToken, token.Expiry, err
	}}
}

// GoogleAccessTokens returns access tokens from the same two places.
// Email is empty if the credentials file does not name its account.
func GoogleAccessTokens() *Source[GoogleAccess] {
	return &Source[GoogleAccess]{fetch: func(ctx context.Context) (access GoogleAccess, _ time.Time, err error) {
		key, err := readGoogleKey()
		if err == nil && key == nil {
			access, err = accessFromMetadata(ctx)
		} else if err == nil {
			access, err = key.access(withIssuerClient(ctx, nil))
		}
		return access, access.Expiry, err
	}}
}

// readGoogleKey returns nil if no file is named.
func readGoogleKey() (*googleKey, error) {
	file := strings.TrimSpace(os.Getenv(googleKeyVariable))
	if file == "" {
		return nil, nil
	}
	var key googleKey
	var err error
	if key.text, err = os.ReadFile(file); err != nil || json.Unmarshal(key.text, &key) != nil {
		return nil, errGoogleKey
	}
	return &key, nil
}

var errGoogleKey = &LoginError{
	Cause: googleKeyVariable + " is not the path of a readable credentials file",
	Fix:   "name a JSON key file, or unset it to use the metadata server",
}

func (k *googleKey) access(ctx context.Context) (GoogleAccess, error) {
	found, err := google.CredentialsFromJSONWithType(ctx, k.text, k.Type, googleScope)
	if err != nil {
		return GoogleAccess{}, errGoogleKey
	}
	token, err := googleToken(found.TokenSource)
	_, account := path.Split(strings.TrimSuffix(k.Impersonates, ":generateAccessToken"))
	return GoogleAccess{Token: token.AccessToken, Email: cmp.Or(k.Email, account), Expiry: token.Expiry}, err
}

func googleToken(source oauth2.TokenSource) (oauth2.Token, error) {
	token, err := source.Token()
	if err != nil {
		return oauth2.Token{}, issuerError("Google", err, "check that the key in "+googleKeyVariable+" is still valid")
	}
	return *token, nil
}

func accessFromMetadata(ctx context.Context) (GoogleAccess, error) {
	email, err := askMetadata(ctx, "email")
	if err != nil {
		return GoogleAccess{}, err
	}
	reply, err := askMetadata(ctx, "token?scopes="+url.QueryEscape(googleScope))
	if err != nil {
		return GoogleAccess{}, err
	}
	var token oauth2.Token
	if json.Unmarshal([]byte(reply), &token) != nil || token.AccessToken == "" {
		return GoogleAccess{}, metadataError(errors.New("no token"))
	}
	return GoogleAccess{Token: token.AccessToken, Email: email, Expiry: time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)}, nil
}

func askMetadata(ctx context.Context, what string) (string, error) {
	reply, err := metadata.GetWithContext(ctx, googleAccount+what)
	if err != nil {
		return "", metadataError(err)
	}
	return strings.TrimSpace(reply), nil
}

func metadataError(err error) error {
	return issuerError("Google's metadata server", err, "on Google Cloud, attach a service account; elsewhere, set "+googleKeyVariable)
}
