package httpclient

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"kafkapush/proxy/credentials"
)

// plainMemory is how long a port is taken to be plain after it was seen to be. A deploy can change it.
const plainMemory = time.Minute

// checkPlain returns an error if plain HTTP may be going to a port that speaks TLS. Servers
// answer that with a 400, for which a good record would be dead-lettered or dropped.
func (d *dialer) checkPlain(ctx context.Context, deadline time.Time) error {
	if seen := d.seenPlain.Load(); d.target.Scheme != "http" || d.proxy != nil || seen != nil && time.Since(*seen) < plainMemory {
		return nil
	}
	probing, cancel := withDeadline(ctx, deadline)
	defer cancel()
	l, err := d.dial(probing)
	if err != nil {
		return err
	}
	defer l.socket.Close()
	// Some plain servers never answer this, so silence counts as plain, but only after the time that any handshake gets.
	err = l.startTLS(probing, d.tls.Config(d.target.Hostname()))
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); err == nil || untrusted || credentials.IsLoginError(err) {
		return credentials.ErrWantsTLS
	}
	if ctx.Err() != nil {
		return err
	}
	d.seenPlain.Store(new(time.Now()))
	return nil
}
