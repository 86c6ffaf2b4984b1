package credentials

import (
	"context"
	"encoding/base64"
	"net/http"
	"sync/atomic"

	"kafkapush/proxy/config"
)

// transport adds an endpoint's headers and login to each request.
type transport struct {
	endpoint config.Endpoint
	maxConns int
	tls      *TLS
	send     sender
	logIn    func(context.Context) error // fetches the credentials that send uses; nil if they are given
	pool     atomic.Pointer[pool]
	headers  atomic.Pointer[fixedHeaders]
}

type sender func(*http.Request) (*http.Response, error)

// fixedHeaders is the headers that change only when one of the secrets does.
type fixedHeaders struct {
	from   [4]string
	header http.Header
}

// NewTransport returns the transport for one endpoint, which keeps up to maxConns
// connections idle. It follows no redirect and sets no time limit on a reply.
//
// Unlike most RoundTrippers it changes the request's headers in place, so the
// caller must own the request. One with a body must have GetBody.
func NewTransport(endpoint config.Endpoint, maxConns int) (http.RoundTripper, error) {
	material, err := NewTLS(endpoint.TLS)
	if err != nil {
		return nil, err
	}
	t := &transport{endpoint: endpoint, maxConns: maxConns, tls: material}
	t.pool.Store(newPool(material.current(), maxConns))
	t.headers.Store(new(fixedHeaders))
	switch endpoint.Auth {
	case config.AuthGCP:
		t.send = withLogin(t, GoogleIDTokens(endpoint.Audience), setBearer)
	case config.AuthOAuth2:
		t.send = withLogin(t, OAuth(endpoint.OAuth), setBearer)
	case config.AuthAWS:
		t.send = withLogin(t, AWS(endpoint.AWSRegion), sigV4(endpoint.AWSService, endpoint.AWSRegion))
	default:
		t.send = t.sendAsItIs
	}
	return t, nil
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	for name, values := range t.fixedHeaders() {
		if name == "Host" {
			req.Host = values[0]
		} else {
			req.Header[name] = values
		}
	}
	return t.send(req)
}

// CloseIdleConnections is what http.Client looks for.
func (t *transport) CloseIdleConnections() { t.pool.Load().CloseIdleConnections() }

func (t *transport) fixedHeaders() http.Header {
	e, last := &t.endpoint, t.headers.Load()
	from := [4]string{e.Headers.Reveal(), e.Token.Reveal(), e.Username.Reveal(), e.Password.Reveal()}
	if from == last.from {
		return last.header
	}
	extra, token, username, password := from[0], from[1], from[2], from[3]
	header := http.Header{}
	if parsed, err := config.ParseHeaders(extra); err == nil {
		header = parsed
	} else if last.header != nil {
		header = last.header.Clone() // a file that is half written changes nothing
	}
	if token != "" {
		header["Authorization"] = []string{"Bearer " + token}
	} else if e.Username.IsSet() {
		header["Authorization"] = []string{"Basic " + base64.StdEncoding.EncodeToString([]byte(username+":"+password))}
	}
	t.headers.Store(&fixedHeaders{from, header})
	return header
}

func withLogin[T any](t *transport, source *Source[T], apply func(*http.Request, T) error) sender {
	t.logIn = func(ctx context.Context) error {
		_, err := source.Get(ctx)
		return err
	}
	return func(req *http.Request) (*http.Response, error) {
		lease, err := source.Get(req.Context())
		if err == nil {
			err = apply(req, lease.Value)
		}
		if err != nil {
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return nil, err
		}
		reply, err := t.sendAsItIs(req)
		switch {
		case err != nil:
		case reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden:
			source.Refused(lease)
		default:
			lease.Worked()
		}
		return reply, err
	}
}

func setBearer(req *http.Request, token string) error {
	req.Header["Authorization"] = []string{"Bearer " + token}
	return nil
}

// sendAsItIs moves to new connections when the TLS files change. Requests in flight end on the old ones.
func (t *transport) sendAsItIs(req *http.Request) (*http.Response, error) {
	if old, now := t.pool.Load(), t.tls.current(); old.from != now && t.pool.CompareAndSwap(old, newPool(now, t.maxConns)) {
		old.CloseIdleConnections()
	}
	return t.pool.Load().send(req)
}
