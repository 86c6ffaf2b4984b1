package testenv

import (
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"kafkapush/proxy/monitor"
)

// Env is a set of environment variables. An empty value means unset, as in kafkapush.
type Env map[string]string

// With returns a copy in which the others' values win.
func (e Env) With(others ...Env) Env {
	merged := Env{}
	maps.Copy(merged, e)
	for _, other := range others {
		maps.Copy(merged, other)
	}
	return merged
}

// Instance is a running kafkapush.
type Instance struct {
	*Child
	Env Env    // all that it was given
	URL string // of its PORT, with no slash at the end
}

// Start runs kafkapush and waits until it listens.
func Start(t T, env Env, args ...string) *Instance {
	t.Helper()
	return Launch(t, env, Binary(t), args...).AwaitListening()
}

// Run runs a command of kafkapush to its end, and returns all it printed and its exit status.
func Run(t T, env Env, args ...string) (output string, status int) {
	t.Helper()
	p := Launch(t, env, Binary(t), args...)
	status = p.Wait()
	return p.Output(), status
}

// Launch runs a binary on a free loopback port, with JSON logs and nothing of
// the caller's environment. It waits for nothing.
func Launch(t T, env Env, binary string, args ...string) *Instance {
	t.Helper()
	env = Env{
		"LISTEN_HOST": "127.0.0.1", "PORT": strconv.Itoa(FreePort()), "LOG_FORMAT": "json",
		"GORACE": "atexit_sleep_ms=0",
		// No test may reach a cloud's metadata service.
		"AWS_EC2_METADATA_DISABLED": "true", "GCE_METADATA_HOST": FreeAddr(),
	}.With(env)
	cmd := exec.Command(binary, args...)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return &Instance{Child: Spawn(t, cmd), Env: env, URL: "http://127.0.0.1:" + env["PORT"]}
}

// AwaitListening waits until PORT takes connections.
func (p *Instance) AwaitListening() *Instance {
	p.t.Helper()
	p.Await("an open port", func() bool {
		conn, err := net.Dial("tcp", strings.TrimPrefix(p.URL, "http://"))
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
	return p
}

// AwaitReady waits until /ready answers 200.
func (p *Instance) AwaitReady() *Instance {
	p.t.Helper()
	p.Await("/ready", func() bool { return p.Get("/ready").Status == http.StatusOK })
	return p
}

// Logs returns the JSON log entries whose line holds all the parts.
func (p *Instance) Logs(parts ...string) []map[string]any {
	var entries []map[string]any
	for _, line := range p.Lines(parts...) {
		var entry map[string]any
		if json.Unmarshal([]byte(line), &entry) == nil {
			entries = append(entries, entry)
		}
	}
	return entries
}

var client = &http.Client{Timeout: Patience, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// Get asks for a path. See Do.
func (p *Instance) Get(path string) Reply { return p.Do(http.MethodGet, path, nil, "") }

// Post sends a body to a path. See Do.
func (p *Instance) Post(path, body string) Reply { return p.Do(http.MethodPost, path, nil, body) }

// Do makes a request, with PRODUCE_TOKEN as its bearer unless header has an
// Authorization. With no answer, the status is 0 and the body is the error.
// Any goroutine may call it.
func (p *Instance) Do(method, path string, header http.Header, body string) Reply {
	request, err := http.NewRequest(method, p.URL+path, strings.NewReader(body))
	if err != nil {
		return Reply{Body: err.Error()}
	}
	if token := p.Env["PRODUCE_TOKEN"]; token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	maps.Copy(request.Header, header)
	response, err := client.Do(request)
	if err != nil {
		return Reply{Body: err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return Reply{Body: err.Error()}
	}
	return Reply{Status: response.StatusCode, Header: response.Header, Body: string(text)}
}

// Status reads /status.
func (p *Instance) Status() monitor.Status {
	p.t.Helper()
	var status monitor.Status
	require.NoError(p.t, json.Unmarshal([]byte(p.page("/status")), &status))
	return status
}

// Metric sums the series of /metrics that have this name and hold all the labels, given as `outcome="dropped"`.
func (p *Instance) Metric(name string, labels ...string) float64 {
	p.t.Helper()
	var sum float64
	for line := range strings.Lines(p.page("/metrics")) {
		matches := strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{")
		for _, label := range labels {
			matches = matches && strings.Contains(line, label)
		}
		if matches {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			require.NoError(p.t, err)
			sum += value
		}
	}
	return sum
}

func (p *Instance) page(path string) string {
	p.t.Helper()
	reply := p.Get(path)
	require.Equal(p.t, http.StatusOK, reply.Status, "%s: %s", path, reply.Body)
	return reply.Body
}
