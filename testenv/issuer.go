package testenv

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// IssuerSecret is the secret of every client of an Issuer.
const IssuerSecret = "issuer/secret+1"

// Issuer is an OAuth2 server. At /token it gives signed JWTs for client credentials, and at /keys its key.
type Issuer struct {
	*httptest.Server
	Down     atomic.Bool  // /token answers 503
	Requests atomic.Int64 // at /token

	t      T
	life   time.Duration
	key    *rsa.PrivateKey
	expiry sync.Map // of each token
}

// NewIssuer starts an issuer whose tokens last for life.
func NewIssuer(t T, life time.Duration) *Issuer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	i := &Issuer{t: t, life: life, key: key}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /token", i.grant)
	routes.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"1","use":"sig","alg":"RS256","e":"AQAB","n":%q}]}`, urlBase64(key.N.Bytes()))
	})
	i.Server = httptest.NewServer(routes)
	t.Cleanup(i.Close)
	return i
}

var urlBase64 = base64.RawURLEncoding.EncodeToString

// Env returns the settings of a client. Prefix is "KAFKA_", "WEBHOOK_" or the like.
func (i *Issuer) Env(prefix, client string) Env {
	return Env{prefix + "OAUTH_TOKEN_URL": i.URL + "/token", prefix + "OAUTH_CLIENT_ID": client, prefix + "OAUTH_CLIENT_SECRET": IssuerSecret}
}

func (i *Issuer) grant(w http.ResponseWriter, r *http.Request) {
	i.Requests.Add(1)
	client, escaped, _ := r.BasicAuth()
	secret, _ := url.QueryUnescape(escaped)
	client, secret = cmp.Or(client, r.PostFormValue("client_id")), cmp.Or(secret, r.PostFormValue("client_secret"))
	w.Header().Set("Content-Type", "application/json")
	switch {
	case i.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case secret != IssuerSecret || r.PostFormValue("grant_type") != "client_credentials":
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, "no such secret: "+secret+" at "+r.RequestURI)
	default:
		token := i.Token(client, cmp.Or(r.PostFormValue("audience"), "kafka"), i.life)
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":%d}`, token, int(i.life.Seconds()))
	}
}

// Token signs a token.
func (i *Issuer) Token(subject, audience string, life time.Duration) string {
	now := time.Now()
	claims, err := json.Marshal(map[string]any{
		"iss": i.URL, "sub": subject, "aud": audience, "jti": rand.Text(), "iat": now.Unix(), "exp": now.Add(life).Unix() + 1,
	})
	assert.NoError(i.t, err)
	signed := urlBase64([]byte(`{"alg":"RS256","kid":"1","typ":"JWT"}`)) + "." + urlBase64(claims)
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])
	assert.NoError(i.t, err)
	token := signed + "." + urlBase64(signature)
	i.expiry.Store(token, now.Add(life))
	return token
}

// Honours reports whether a request carries a token of this issuer that is still good.
func (i *Issuer) Honours(header http.Header) bool {
	token, isBearer := strings.CutPrefix(header.Get("Authorization"), "Bearer ")
	expiry, known := i.expiry.Load(token)
	return isBearer && known && time.Now().Before(expiry.(time.Time))
}

// Revoke ends every token given out so far.
func (i *Issuer) Revoke() { i.expiry.Clear() }
