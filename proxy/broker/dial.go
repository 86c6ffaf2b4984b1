package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	kafkasasl "github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/config"
	"kafkapush/proxy/credentials"
	"kafkapush/sasl"
)

// dialer opens connections that are ready for requests. It logs in itself,
// because kafka-go does not say when a login ends.
type dialer struct {
	tcp       net.Dialer
	tls       *credentials.TLS    // nil for none
	mechanism kafkasasl.Mechanism // nil for none
	formatter *kmsg.RequestFormatter
}

// session is what we know of one connection. It poses as the connection's local
// address, since that is all of it that kafka-go lets an exchange see.
type session struct {
	net.Addr
	socket      syscall.RawConn
	formatter   *kmsg.RequestFormatter
	versions    map[kmsg.Key]int16 // the broker's newest
	retireAt    time.Time          // zero for never
	correlation int32
	head        [8]byte
}

type sessionConn struct {
	net.Conn
	session *session
}

func (c sessionConn) LocalAddr() net.Addr { return c.session }

func newDialer(settings config.Kafka) (*dialer, error) {
	d := &dialer{tcp: net.Dialer{Timeout: requestTimeout / 2}, formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(settings.ClientID))}
	var err error
	if settings.UseTLS {
		if d.tls, err = credentials.NewTLS(settings.TLS); err != nil {
			return nil, err
		}
	}
	d.mechanism, err = sasl.New(settings)
	return d, err
}

func (d *dialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := d.tcp.DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	s := &session{Addr: conn.LocalAddr(), formatter: d.formatter}
	s.socket, _ = conn.(*net.TCPConn).SyscallConn() // fails only for a nil connection
	if d.tls != nil {
		host, _, _ := net.SplitHostPort(addr)
		conn = tls.Client(conn, d.tls.Config(host))
	}
	deadline, _ := ctx.Deadline()
	if err = conn.SetDeadline(deadline); err == nil {
		err = d.greet(ctx, conn, s)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return sessionConn{conn, s}, nil
}

func (d *dialer) greet(ctx context.Context, conn net.Conn, s *session) error {
	x := &exchange{request: kmsg.NewPtrApiVersionsRequest()}
	if err := x.run(conn, s); err != nil {
		return err
	}
	versions := x.response.(*kmsg.ApiVersionsResponse)
	s.versions = map[kmsg.Key]int16{}
	for _, api := range versions.ApiKeys {
		s.versions[kmsg.Key(api.ApiKey)] = api.MaxVersion
	}
	if err := kerr.ErrorForCode(versions.ErrorCode); err != nil || d.mechanism == nil {
		return err
	}
	return d.logIn(ctx, conn, s)
}

func (d *dialer) logIn(ctx context.Context, conn net.Conn, s *session) error {
	x := &exchange{request: &kmsg.SASLHandshakeRequest{Mechanism: d.mechanism.Name()}}
	if err := x.run(conn, s); err != nil {
		return err
	}
	if handshake := x.response.(*kmsg.SASLHandshakeResponse); handshake.ErrorCode != 0 {
		return fmt.Errorf("%w (the broker offers: %s)", kerr.ErrorForCode(handshake.ErrorCode), strings.Join(handshake.SupportedMechanisms, ", "))
	}

	steps, message, err := d.mechanism.Start(ctx)
	for done := false; !done && err == nil; {
		sentAt := time.Now()
		x = &exchange{request: &kmsg.SASLAuthenticateRequest{SASLAuthBytes: message}}
		if err := x.run(conn, s); err != nil {
			return fmt.Errorf("%w: %w", errLoginCut, err)
		}
		reply := x.response.(*kmsg.SASLAuthenticateResponse)
		if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
			return err
		}
		if lifetime := time.Duration(reply.SessionLifetimeMillis) * time.Millisecond; lifetime > 0 {
			s.retireAt = sentAt.Add(lifetime * 3 / 4)
		}
		done, message, err = steps.Next(ctx, reply.SASLAuthBytes)
	}
	return err
}

var errLoginCut = errors.New("the connection ended during the login")

// retired reports that the connection must take no more requests: the broker
// closes one whose login has ended, and fails the request on it. With probe it
// also looks whether the broker has hung up, since a write that is lost in a
// closed connection cannot be told from one that was stored.
func (s *session) retired(probe bool) (retired bool) {
	if !s.retireAt.IsZero() && time.Until(s.retireAt) <= 0 {
		return true
	}
	if probe {
		err := s.socket.Read(func(fd uintptr) bool {
			_, err := syscall.Read(int(fd), s.head[:1])
			retired = !errors.Is(err, syscall.EAGAIN) // a broker never speaks unasked
			return true
		})
		retired = retired || err != nil
	}
	return retired
}
