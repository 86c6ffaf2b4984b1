package credentials

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"sync/atomic"
	"time"

	"kafkapush/proxy/config"
)

const (
	connectTimeout = 10 * time.Second
	// A request of up to this size leaves in one write.
	writeBufferSize = 32 << 10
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

// pool is the connections made with one version of the TLS files.
type pool struct {
	*http.Transport
	from *tls.Config
}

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
	t.pool.Store(t.newPool(material.current()))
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
	if old, now := t.pool.Load(), t.tls.current(); old.from != now && t.pool.CompareAndSwap(old, t.newPool(now)) {
		old.CloseIdleConnections()
	}
	reply, err := t.pool.Load().RoundTrip(req)
	if err == nil && reply.StatusCode == http.StatusBadRequest && reply.Close && reply.TLS == nil && asksForTLS(reply) {
		_ = reply.Body.Close()
		return nil, &LoginError{Cause: "the port expects TLS", Fix: "start " + t.endpoint.Prefix + "URL with https://"}
	}
	return reply, err
}

// How Go, nginx and load balancers like it, Tomcat and Apache answer plain HTTP on a TLS port.
var wantsTLS = regexp.MustCompile(`^(Client sent an HTTP request to an HTTPS server|<html>\s*<head><title>400 The plain HTTP request` +
	`|Bad Request\s+This combination of host and port requires TLS|(?s:<!DOCTYPE.*Reason: You're speaking plain HTTP))`)

// asksForTLS tells that 400 from one that rejects a record. It leaves the body whole.
func asksForTLS(reply *http.Response) bool {
	body := bufio.NewReaderSize(reply.Body, 512)
	reply.Body = struct {
		io.Reader
		io.Closer
	}{body, reply.Body}
	start, _ := body.Peek(body.Size())
	return wantsTLS.Match(start)
}

func (t *transport) newPool(from *tls.Config) *pool {
	return &pool{from: from, Transport: &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		OnProxyConnectResponse: checkProxyReply,
		DialContext:            dial,
		TLSClientConfig:        from.Clone(),
		TLSHandshakeTimeout:    connectTimeout,
		ForceAttemptHTTP2:      true,
		// Every request shares an HTTP/2 connection, so a dead one has to be found out.
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second},
		DisableCompression:     true,
		MaxIdleConnsPerHost:    t.maxConns,
		IdleConnTimeout:        90 * time.Second,
		WriteBufferSize:        writeBufferSize,
		MaxResponseHeaderBytes: 1 << 20,
	}}
}

func checkProxyReply(_ context.Context, proxy *url.URL, _ *http.Request, reply *http.Response) error {
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	return &LoginError{Cause: fmt.Sprintf("the proxy %s answered %d", proxy.Host, reply.StatusCode), Fix: proxyFix}
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return bodyConn{conn}, nil
}

// bodyConn writes what is left of a large body in one piece, straight from the caller's
// memory. A bare connection would allocate a buffer for it and copy 32 KiB at a time.
type bodyConn struct{ net.Conn }

func (c bodyConn) ReadFrom(r io.Reader) (int64, error) {
	if limited, ok := r.(*io.LimitedReader); ok {
		if body, ok := limited.R.(*bytes.Reader); ok && int64(body.Len()) <= limited.N {
			n, err := body.WriteTo(c.Conn)
			limited.N -= n
			return n, err
		}
	}
	return io.Copy(c.Conn, r)
}
