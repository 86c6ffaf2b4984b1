package credentials

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"kafkapush/testenv"
)

// The vector is post-x-www-form-urlencoded, from AWS's Signature Version 4 test suite.
func TestSigV4MatchesThePublishedVector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2015, 8, 30, 12, 36, 0, 0, time.UTC)))
		request, err := http.NewRequest(http.MethodPost, "https://example.amazonaws.com/", strings.NewReader("Param1=value1"))
		require.NoError(t, err)
		request.ContentLength = 0 // the vector has no such header
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")

		key := aws.Credentials{AccessKeyID: "AKIDEXAMPLE", SecretAccessKey: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"}
		require.NoError(t, sigV4("service", "us-east-1")(request, key))

		assert.Equal(t, "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, "+
			"SignedHeaders=content-type;host;x-amz-date, Signature=ff11897932ad3f4e8b18135d722051e5ac45fc38421b1da7b9d196a0fe09473a",
			request.Header.Get("Authorization"))
		body, _ := io.ReadAll(request.Body)
		assert.Equal(t, "Param1=value1", string(body), "signing leaves the body unread")
	})
}

func TestGoogleKeyFile(t *testing.T) {
	t.Setenv("GCE_METADATA_HOST", testenv.FreeAddr())
	expiry := time.Now().Add(time.Hour).Truncate(time.Second)
	idToken := "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, expiry.Unix())) + ".sig"
	tokenURL := serve(t, nil, func(r *http.Request) string {
		payload, _ := base64.RawURLEncoding.DecodeString(strings.Split(r.PostFormValue("assertion"), ".")[1])
		var claims map[string]any
		assert.NoError(t, json.Unmarshal(payload, &claims))
		assert.Equal(t, "app@project.example", claims["iss"])
		if claims["target_audience"] == "https://hook" {
			return `{"id_token":"` + idToken + `"}`
		}
		assert.Equal(t, googleScope, claims["scope"])
		return `{"access_token":"access","expires_in":3600}`
	})
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	t.Setenv(googleKeyVariable, testenv.Mount(t, fmt.Sprintf(`{"type":"service_account","client_email":"app@project.example","token_uri":%q,"private_key":%q}`,
		tokenURL, testenv.PEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)))))

	id, err := GoogleIDTokens("https://hook").Get(t.Context())
	require.NoError(t, err)
	assert.Equal(t, idToken, id.Value)
	assert.Equal(t, expiry, jwtExpiry(id.Value))
	assert.WithinDuration(t, expiry.Add(-30*time.Minute), id.renewAt, time.Minute)

	access, err := GoogleAccessTokens().Get(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "access app@project.example", access.Value.Token+" "+access.Value.Email)

	t.Setenv(googleKeyVariable, `{"private_key":"MARKER"}`)
	_, err = GoogleIDTokens("https://hook").Get(t.Context())
	assert.Equal(t, errGoogleKey, err)
}
