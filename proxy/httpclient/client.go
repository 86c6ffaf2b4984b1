// Package httpclient makes HTTP/1.1 requests to one endpoint: the webhook, the
// dead-letter URL or the registry. It owns its connections, so that it decides
// which are used again and what is sent twice; net/http parses the replies.
//
// It follows no redirect and asks for no compression.
package httpclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"kafkapush/proxy/config"
	"kafkapush/proxy/credentials"
)

// After these errors the request may have reached its handler. After any other it has not.
var (
	ErrTimeout = errors.New("no reply in time")
	ErrBroken  = errors.New("the connection broke before a reply came")
)

var errHeader = errors.New("a header holds a line break")

// Request is one request, and the memory for making it. It can be filled in
// again once its Response is closed.
type Request struct {
	Method string
	URI    []byte // the path and query, escaped
	// Header leaves out Host, User-Agent and Content-Length. The endpoint's extra headers replace lines of their name.
	Header Header
	Body   []byte
	// Deadline is for the whole request, the reply's body included. Zero is none.
	Deadline time.Time
	// Once sends it on a new connection, so that it is never sent twice.
	Once bool

	sent     Header // all of the lines, with the login
	wire     []byte
	response Response
}

// Sent returns the headers as they were last sent, with the login.
func (r *Request) Sent() http.Header { return r.sent.Map() }

// Footprint is the memory that the request holds for its headers.
func (r *Request) Footprint() int { return cap(r.Header.Text) + cap(r.sent.Text) + cap(r.URI) }

// Client is safe for concurrent use. It has no goroutine of its own.
type Client struct {
	dialer *dialer
	pool   pool
	fixed  fixedHeaders
	login  login // nil unless credentials have to be fetched
}

// New returns the client for an endpoint. It makes no connection.
func New(endpoint config.Endpoint) (*Client, error) {
	dialer, err := newDialer(endpoint, http.ProxyFromEnvironment)
	if err != nil {
		return nil, err
	}
	return &Client{
		dialer: dialer, pool: pool{renewed: time.Now()}, login: newLogin(endpoint),
		fixed: fixedHeaders{endpoint: endpoint, host: dialer.target.Host},
	}, nil
}

// Close closes the idle connections.
func (c *Client) Close() { c.pool.closeIdle() }

// Do sends a request and reads the head of its reply, which the caller must close.
func (c *Client) Do(ctx context.Context, request *Request) (*Response, error) {
	c.fixed.merge(&request.sent, &request.Header)
	if len(request.Body) > 0 || request.Method != http.MethodGet {
		request.sent.AddInt("Content-Length", int64(len(request.Body)))
	}
	var answered func(taken bool)
	if c.login != nil {
		var err error
		if answered, err = c.login(ctx, request); err != nil {
			return nil, err
		}
	}
	if !request.sent.valid() {
		return nil, errHeader
	}
	c.writeHead(request)

	response, err := c.send(ctx, request)
	if err == nil && response.Status == http.StatusBadRequest && response.last {
		if err = c.dialer.checkPlain(ctx, request.Deadline); err != nil {
			response.Close(false)
			response = nil
		}
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil && answered != nil:
		answered(response.Status != http.StatusUnauthorized && response.Status != http.StatusForbidden)
	}
	return response, err
}

func (c *Client) writeHead(request *Request) {
	wire := append(append(request.wire[:0], request.Method...), ' ')
	wire = append(append(wire, c.dialer.uriPrefix...), request.URI...)
	wire = append(append(wire, " HTTP/1.1"...), request.sent.Text...)
	wire = append(wire, c.dialer.proxyLogin.Text...)
	request.wire = append(wire, "\r\n\r\n"...)
}

// send makes the request at most twice. A server may close a kept connection just
// as a request arrives, which cannot be told from a crash; a new one settles it.
func (c *Client) send(ctx context.Context, request *Request) (*Response, error) {
	kept := c.pool.take(c.dialer.tls.Current())
	if kept != nil && request.Once {
		kept.close() // the new one takes its place
		kept = nil
	}
	if kept != nil {
		response, err := kept.exchange(ctx, request)
		if err == nil && response.Status == http.StatusRequestTimeout && response.last {
			response.Close(false) // some servers say this as they close an idle connection
		} else if !errors.Is(err, errHungUp) || ctx.Err() != nil {
			return response, err
		}
	}

	fresh, err := c.connect(ctx, request.Deadline)
	if err != nil && kept != nil && !credentials.IsLoginError(err) {
		// A record that has crashed its handler leaves the port closed. As an outage, that would repeat for ever.
		return nil, fmt.Errorf("%w: %w", ErrBroken, err)
	}
	if err != nil {
		return nil, err
	}
	return fresh.exchange(ctx, request)
}

func (c *Client) connect(ctx context.Context, deadline time.Time) (*conn, error) {
	ctx, cancel := withDeadline(ctx, deadline)
	defer cancel()
	link, err := c.dialer.dial(ctx)
	if err != nil {
		return nil, err
	}
	return c.pool.newConn(link), nil
}

// Probe does all that comes before a request: it connects, with TLS and through
// any proxy, and fetches the login's credentials. It sends no request.
func Probe(ctx context.Context, endpoint config.Endpoint) (connectErr, loginErr error) {
	c, err := New(endpoint)
	if err != nil {
		return err, nil
	}
	link, connectErr := c.dialer.dial(ctx)
	if connectErr == nil {
		connectErr = link.awaitRefusal()
		_ = link.Close()
	}
	if c.login != nil {
		_, loginErr = c.login(ctx, &Request{URI: []byte("/")})
	}
	return connectErr, loginErr
}

func withDeadline(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, deadline)
}
