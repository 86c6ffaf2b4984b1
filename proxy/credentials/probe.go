package credentials

import (
	"cmp"
	"context"
	"net"
	"net/url"

	"kafkapush/proxy/config"
)

// Probe does all that comes before a request to an endpoint: it fetches the login's
// credentials, and connects, with TLS and through any proxy. It sends no request.
func Probe(ctx context.Context, endpoint config.Endpoint) (connectErr, loginErr error) {
	made, err := NewTransport(endpoint, 1)
	if err != nil {
		return err, nil
	}
	target, err := url.Parse(config.ShowURL(endpoint.URL))
	if err != nil {
		return err, nil
	}
	t, port := made.(*transport), "80"
	if target.Scheme == "https" {
		port = "443"
	}
	conn, connectErr := t.pool.Load().NewClientConn(ctx, target.Scheme, net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), port)))
	if connectErr == nil {
		defer conn.Close()
	}
	if t.logIn != nil {
		loginErr = t.logIn(ctx)
	}
	return connectErr, loginErr
}
