package testenv

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"time"
)

// Record is a record as the batch format shows it. For the raw format, only its place and key are filled in.
type Record struct {
	Topic       string          `json:"topic"`
	Partition   int32           `json:"partition"`
	Offset      int64           `json:"offset"`
	Timestamp   time.Time       `json:"timestamp"`
	Key         string          `json:"key"`
	KeyBase64   []byte          `json:"key_base64"`
	Headers     json.RawMessage `json:"headers"`
	Value       json.RawMessage `json:"value"`
	ValueBase64 []byte          `json:"value_base64"`
}

// Request is one call of the webhook.
type Request struct {
	URI     string
	Header  http.Header
	Body    []byte
	Records []Record
	Arrived time.Time

	// Set once the script has returned.
	Answered  time.Time
	Status    int
	Abandoned bool // the caller had hung up by then

	gone <-chan struct{}
}

// Reply is an HTTP answer. From a Script, status 0 means 200.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Script decides a reply. Calls run side by side, so it uses assert, not require.
type Script func(*Request) Reply

// Answer is the script that always gives one status.
func Answer(status int) Script { return func(*Request) Reply { return Reply{Status: status} } }

// Holds reports whether the request carries a record.
func (r *Request) Holds(partition int32, offset int64) bool {
	return slices.ContainsFunc(r.Records, func(record Record) bool { return record.Partition == partition && record.Offset == offset })
}

// Accepted reports whether a caller that still waited got a 2xx.
func (r *Request) Accepted() bool { return r.Status/100 == 2 && !r.Abandoned }

// Sleep waits for a time, or until the caller hangs up.
func (r *Request) Sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.gone:
	}
}

// Hold waits until release is closed, or the caller hangs up.
func (r *Request) Hold(release <-chan struct{}) {
	select {
	case <-release:
	case <-r.gone:
	}
}

// Webhook is an HTTP server that follows a script and records every request.
type Webhook struct {
	*httptest.Server
	t T

	mu       sync.Mutex
	script   Script
	requests []*Request
}

// NewWebhook starts a webhook. With a nil script it accepts everything.
func NewWebhook(t T, script Script) *Webhook {
	w := NewUnstartedWebhook(t, script)
	w.Start()
	return w
}

// NewUnstartedWebhook leaves it to the caller to adjust the server and call Start or StartTLS.
func NewUnstartedWebhook(t T, script Script) *Webhook {
	w := &Webhook{t: t, script: script}
	w.Server = httptest.NewUnstartedServer(w)
	t.Cleanup(func() {
		w.CloseClientConnections()
		w.Close()
	})
	return w
}

// SetScript changes the script for the requests that follow.
func (w *Webhook) SetScript(script Script) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.script = script
}

func (w *Webhook) ServeHTTP(out http.ResponseWriter, in *http.Request) {
	request, err := ReadRequest(in)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	w.mu.Lock()
	request.Arrived = time.Now()
	w.requests = append(w.requests, request)
	script := w.script
	w.mu.Unlock()

	var reply Reply
	if script != nil {
		reply = script(request)
	}
	status := cmp.Or(reply.Status, http.StatusOK)
	w.mu.Lock()
	request.Answered, request.Status, request.Abandoned = time.Now(), status, in.Context().Err() != nil
	w.mu.Unlock()
	maps.Copy(out.Header(), reply.Header)
	out.WriteHeader(status)
	_, _ = io.WriteString(out, reply.Body)
}

// ReadRequest reads a call of the webhook, for a server that keeps no recording.
func ReadRequest(in *http.Request) (*Request, error) {
	body, err := io.ReadAll(in.Body)
	if err != nil {
		return nil, err
	}
	request := &Request{URI: in.RequestURI, Header: in.Header, Body: body, gone: in.Context().Done()}
	var batch struct{ Records []Record }
	if offset, err := strconv.ParseInt(in.Header.Get("X-Kafka-Offset"), 10, 64); err == nil {
		partition, _ := strconv.ParseInt(in.Header.Get("X-Kafka-Partition"), 10, 32)
		request.Records = []Record{{Topic: in.Header.Get("X-Topic"), Partition: int32(partition), Offset: offset, Key: in.Header.Get("X-Kafka-Key")}}
	} else if json.Unmarshal(body, &batch) == nil {
		request.Records = batch.Records
	}
	return request, nil
}

// Requests returns every request so far, answered or not, in order of arrival.
func (w *Webhook) Requests() []Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	requests := make([]Request, len(w.requests))
	for i, request := range w.requests {
		requests[i] = *request
	}
	return requests
}

// Accepted returns the records of the accepted requests, repeats included, in order of arrival.
func (w *Webhook) Accepted() []Record {
	var records []Record
	for _, request := range w.Requests() {
		if request.Accepted() {
			records = append(records, request.Records...)
		}
	}
	return records
}

// AwaitRequests waits until at least n requests have arrived, and returns all of them.
func (w *Webhook) AwaitRequests(n int) []Request {
	w.t.Helper()
	Eventually(w.t, fmt.Sprintf("%d requests at the webhook", n), func() bool { return len(w.Requests()) >= n })
	return w.Requests()
}

// AwaitAccepted waits until at least n records are accepted, and returns all of them.
func (w *Webhook) AwaitAccepted(n int) []Record {
	w.t.Helper()
	Eventually(w.t, fmt.Sprintf("%d records accepted by the webhook", n), func() bool { return len(w.Accepted()) >= n })
	return w.Accepted()
}
