package server

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"kafkapush/proxy/monitor"
)

func newStatusServer(t *testing.T, env ...string) *Server {
	opts := testOptions(t, env...)
	opts.Status = func() monitor.Status { return monitor.Status{Hung: opts.Monitor.Watchdog.Hung()} }
	return New(opts)
}

func TestWhoMayReadTheStatus(t *testing.T) {
	const statusToken, admin = "status:token", "ADMIN_ADDR=127.0.0.1:9090"
	for name, c := range map[string]struct {
		env   []string
		needs string // the variable, or none
	}{
		"no token":                       {[]string{"PRODUCE_TOKEN=", "PRODUCE_TOPICS=", "KAFKA_TOPICS=t", "KAFKA_GROUP=g", "WEBHOOK_URL=http://127.0.0.1:1"}, ""},
		"a port that takes records":      {nil, "PRODUCE_TOKEN"},
		"both tokens":                    {[]string{"STATUS_TOKEN=" + statusToken}, "STATUS_TOKEN"},
		"an address of its own":          {[]string{admin}, ""},
		"that address and its own token": {[]string{admin, "STATUS_TOKEN=" + statusToken}, "STATUS_TOKEN"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStatusServer(t, c.env...)
			if s.admin != nil {
				s.http = s.admin
			}
			for _, path := range []string{"/", "/status", "/metrics", "/health", "/ready"} {
				for variable, token := range map[string]string{"PRODUCE_TOKEN": testToken, "STATUS_TOKEN": statusToken, "wrong": "status", "none": ""} {
					asBearer, asPassword := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRequest(http.MethodGet, path, nil)
					if token != "" {
						asBearer.Header.Set("Authorization", "bearer "+token)
					}
					asPassword.SetBasicAuth("anyone", token)
					for _, request := range []*http.Request{asBearer, asPassword} {
						response := s.answer(request)
						if c.needs == "" || c.needs == variable || path == "/health" || path == "/ready" {
							assert.Equal(t, http.StatusOK, response.Code, "%s with %s", path, variable)
							continue
						}
						assert.Equal(t, http.StatusUnauthorized, response.Code, "%s with %s", path, variable)
						assert.Contains(t, errorIn(t, response), c.needs)
						assert.Regexp(t, "^Basic .*"+c.needs, response.Header().Get("WWW-Authenticate"))
					}
				}
			}
		})
	}
}

// A browser repeats a Basic password by itself, so that form must never write.
func TestThePagesPasswordDoesNotOpenProduce(t *testing.T) {
	r := newRig(t, "STATUS_TOKEN=to-look")
	request := newPost("/produce/orders", nil)
	request.SetBasicAuth("anyone", testToken)
	r.refuses(t, r.answer(request), http.StatusUnauthorized, "PRODUCE_TOKEN")
	r.refuses(t, r.post("/produce/orders", "v", "Authorization", "Bearer to-look"), http.StatusUnauthorized, "PRODUCE_TOKEN")
}

func TestStatusViews(t *testing.T) {
	s := newStatusServer(t, "PRODUCE_TOKEN=", "PRODUCE_AUTH=none")
	get := func(path string) *httptest.ResponseRecorder {
		return s.answer(httptest.NewRequest(http.MethodGet, path, nil))
	}

	var status map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(get("/status").Body.Bytes(), &status))
	assert.JSONEq(t, "[]", string(status["troubles"]))
	assert.JSONEq(t, "[]", string(status["partitions"]))
	assert.NotContains(t, status, "history")
	assert.Contains(t, get("/status?history").Body.String(), `"history":[{`)
	assert.Equal(t, "no-store", get("/status").Header().Get("Cache-Control"))

	policy := get("/").Header().Get("Content-Security-Policy")
	assert.Regexp(t, `^default-src 'none'; script-src 'sha256-[^' ]+'; style-src 'sha256-[^' ]+';`, policy)
	assert.NotContains(t, policy, "unsafe")

	pulse := s.opts.Monitor.Watchdog.Watch("commit")
	pulse.Expect(-time.Hour)
	assert.Equal(t, http.StatusServiceUnavailable, get("/health").Code)
	assert.Contains(t, get("/status").Body.String(), `"hung":["commit"]`)
	assert.Contains(t, get("/metrics").Body.String(), "\nkafkapush_hung_loops 1\n")
	pulse.Rest()
	assert.Equal(t, http.StatusOK, get("/health").Code)
}
