package sasl

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"time"

	"kafkapush/proxy/config"
	"kafkapush/proxy/credentials"
)

// newGCP logs in to Google's managed Kafka. The token has a JWT's shape, with
// an access token where the signature would be.
func newGCP(username config.Secret) bearerLogin {
	return bearerFrom(credentials.GoogleAccessTokens(), func(_ context.Context, access credentials.GoogleAccess) (string, error) {
		email := cmp.Or(username.Reveal(), access.Email)
		if email == "" {
			return "", &credentials.LoginError{
				Cause: "the Google credentials do not say whose they are",
				Fix:   "put the account's email address in KAFKA_SASL_USERNAME",
			}
		}
		claims, err := json.Marshal(map[string]any{"exp": access.Expiry.Unix(), "iat": time.Now().Unix(), "scope": "kafka", "sub": email})
		encode := base64.RawURLEncoding.EncodeToString
		return encode([]byte(`{"typ":"JWT","alg":"GOOG_OAUTH2_TOKEN"}`)) + "." + encode(claims) + "." + encode([]byte(access.Token)), err
	})
}
