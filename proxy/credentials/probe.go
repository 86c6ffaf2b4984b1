package credentials

import (
	"context"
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
	t := made.(*transport)
	connectErr = t.pool.Load().knock(ctx, target)
	if t.logIn != nil {
		loginErr = t.logIn(ctx)
	}
	return connectErr, loginErr
}
