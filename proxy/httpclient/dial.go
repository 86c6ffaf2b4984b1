package httpclient

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/proxy"

	"kafkapush/proxy/config"
	"kafkapush/proxy/credentials"
	"kafkapush/proxy/socket"
)

const (
	// connectTimeout is for the TCP connection, and again for the handshakes on it.
	connectTimeout = 10 * time.Second
	refusalTimeout = time.Second
)

var (
	errURI       = errors.New("the URL is not valid") // url.Error would quote it
	defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}
)

// dialer makes connections to an endpoint, through the proxy that the environment names for it.
type dialer struct {
	target *url.URL // its scheme and host
	proxy  *url.URL // nil for none
	tls    *credentials.TLS

	// Plain HTTP goes to an HTTP proxy with no tunnel, so each request names the endpoint and logs in to the proxy.
	uriPrefix  string
	proxyLogin Header

	seenPlain atomic.Pointer[time.Time] // when the port last did not speak TLS
}

// link is an open connection.
type link struct {
	net.Conn
	socket net.Conn    // under any TLS
	made   *tls.Config // the version of the TLS files that it was made with
	// judgedLate says that the server asked for a certificate under TLS 1.3,
	// where a refusal comes only after the handshake has ended for us.
	judgedLate bool
}

func newDialer(endpoint config.Endpoint, proxyFor func(*http.Request) (*url.URL, error)) (*dialer, error) {
	target, err := url.Parse(endpoint.URL)
	if err != nil {
		return nil, errURI
	}
	host, err := httpguts.PunycodeHostPort(target.Host)
	if err != nil {
		return nil, fmt.Errorf("%sURL: %w", endpoint.Prefix, err)
	}
	d := &dialer{target: &url.URL{Scheme: target.Scheme, Host: host}}
	if d.proxy, err = proxyFor(&http.Request{URL: d.target}); err != nil {
		return nil, err
	}
	if d.proxy != nil && !d.viaSOCKS() && target.Scheme == "http" {
		d.uriPrefix = d.target.String()
		d.addProxyLogin(&d.proxyLogin)
	}
	d.tls, err = credentials.NewTLS(endpoint.TLS)
	return d, err
}

func (d *dialer) viaSOCKS() bool { return d.proxy.Scheme == "socks5" || d.proxy.Scheme == "socks5h" }

func (d *dialer) addProxyLogin(header *Header) {
	if user := d.proxy.User; user != nil {
		password, _ := user.Password()
		header.Add("Proxy-Authorization", basic(user.Username(), password))
	}
}

func hostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

// dial looks the name up each time, so a new connection follows a change in DNS.
func (d *dialer) dial(ctx context.Context) (*link, error) {
	l := &link{made: d.tls.Current()}
	var err error
	if d.proxy == nil {
		l.socket, err = (&socket.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", hostPort(d.target))
		l.Conn = l.socket
	} else if err = d.dialProxy(ctx, l); err != nil {
		err = &net.OpError{Op: "proxyconnect", Net: "tcp", Err: err}
	}
	if err == nil && d.target.Scheme == "https" {
		err = l.startTLS(ctx, d.tls.Config(d.target.Hostname()))
	}
	if err != nil && l.socket != nil {
		_ = l.socket.Close()
	}
	return l, err
}

// dialProxy leaves the link ready to carry what is meant for the endpoint.
func (d *dialer) dialProxy(ctx context.Context, l *link) (err error) {
	if l.socket, err = (&socket.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", hostPort(d.proxy)); err != nil {
		return err
	}
	l.Conn = l.socket
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = l.socket.SetDeadline(time.Now()) })()

	if d.viaSOCKS() {
		socks, err := proxy.FromURL(d.proxy, l)
		if err == nil {
			_, err = socks.Dial("tcp", hostPort(d.target))
		}
		return err
	}
	if d.proxy.Scheme == "https" {
		settings := d.tls.Config("")
		settings.ServerName = d.proxy.Hostname()
		if err := l.startTLS(ctx, settings); err != nil {
			return err
		}
	}
	if d.target.Scheme == "http" {
		return nil
	}
	return d.openTunnel(l)
}

// Dial gives the SOCKS client the connection that is open already.
func (l *link) Dial(_, _ string) (net.Conn, error) { return l.Conn, nil }

func (d *dialer) openTunnel(l *link) error {
	var header Header
	header.Add("Host", hostPort(d.target))
	d.addProxyLogin(&header)
	if _, err := fmt.Fprintf(l, "CONNECT %s HTTP/1.1%s\r\n\r\n", hostPort(d.target), header.Text); err != nil {
		return err
	}
	// Nothing is lost in the buffer: a TLS server does not speak first.
	reply, err := http.ReadResponse(bufio.NewReader(&limitedReader{from: l, left: maxReplyHead}), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return err
	}
	return credentials.CheckProxyReply(d.proxy, reply.StatusCode)
}

func (l *link) startTLS(ctx context.Context, settings *tls.Config) error {
	settings.NextProtos = []string{"http/1.1"}
	ours := settings.GetClientCertificate
	settings.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		l.judgedLate = request.Version >= tls.VersionTLS13
		if ours == nil {
			return new(tls.Certificate), nil
		}
		return ours(request)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	secure := tls.Client(l.Conn, settings)
	l.Conn = secure
	return secure.HandshakeContext(ctx)
}

// awaitRefusal gives the server time to refuse our certificate, and leaves the link unfit for use.
func (l *link) awaitRefusal() error {
	if !l.judgedLate {
		return nil
	}
	_ = l.SetDeadline(time.Now().Add(refusalTimeout))
	if _, err := l.Read(make([]byte, 1)); credentials.IsLoginError(err) {
		return err
	}
	return nil
}
