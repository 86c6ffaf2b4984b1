package httpclient

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"kafkapush/proxy/credentials"
	"kafkapush/testenv"
)

// refusingPort answers every plain request with a 400 and hangs up. It leaves the start of a TLS handshake to onHello.
func refusingPort(t *testing.T, onHello func(net.Conn)) caller {
	const tlsHandshake = 0x16
	return callerOf(t, listen(t, func(conn net.Conn) {
		reader := bufio.NewReader(conn)
		if first, _ := reader.Peek(1); len(first) == 1 && first[0] == tlsHandshake {
			onHello(peekedConn{conn, reader})
		} else if readRequest(reader) {
			fmt.Fprint(conn, badRequest)
		}
	}))
}

const badRequest = "HTTP/1.0 400 Bad Request\r\n\r\n"

type peekedConn struct {
	net.Conn
	reader io.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func handshake(t *testing.T) func(net.Conn) {
	settings := &tls.Config{Certificates: []tls.Certificate{testenv.NewAuthority(t).Issue("hook.invalid", time.Hour).Pair}}
	return func(conn net.Conn) { _ = tls.Server(conn, settings).Handshake() }
}

func (c caller) assertBadRequest(t *testing.T, timeout time.Duration) {
	t.Helper()
	response, err := c.Do(t.Context(), &Request{Method: http.MethodPost, URI: []byte("/"), Deadline: time.Now().Add(timeout)})
	require.NoError(t, err)
	assert.Equal(t, http.StatusBadRequest, response.Status)
	response.Close(false)
}

func TestASlowTLSPortIsNotTakenForAPlainOne(t *testing.T) {
	t.Parallel()
	finish := handshake(t)
	_, err := refusingPort(t, func(conn net.Conn) {
		time.Sleep(2 * time.Second)
		finish(conn)
	}).do(t.Context(), nil)
	assert.Equal(t, credentials.ErrWantsTLS, err)
}

func TestA400FromAPortThatThenClosesIsAFailureToConnect(t *testing.T) {
	closing := make(chan net.Listener, 1)
	listener := listen(t, func(conn net.Conn) {
		readRequest(bufio.NewReader(conn))
		(<-closing).Close()
		fmt.Fprint(conn, badRequest)
	})
	closing <- listener
	_, err := callerOf(t, listener).do(t.Context(), nil)
	assert.ErrorContains(t, err, "connection refused")
}

func TestAPlainPortKeepsIts400sAndIsSeldomTried(t *testing.T) {
	for name, reply := range map[string]func(net.Conn){
		"answers":  func(conn net.Conn) { fmt.Fprint(conn, badRequest) },
		"hangs up": func(net.Conn) {},
		"waits":    func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var hellos atomic.Int32
			c := refusingPort(t, func(conn net.Conn) {
				hellos.Add(1)
				reply(conn)
			})
			for range 3 {
				c.assertBadRequest(t, 5*time.Second)
			}
			assert.EqualValues(t, 1, hellos.Load())
		})
	}
}

func TestAPortThatTurnsToTLSIsNoticed(t *testing.T) {
	var secure atomic.Bool
	finish := handshake(t)
	c := refusingPort(t, func(conn net.Conn) {
		if secure.Load() {
			finish(conn)
		}
	})
	c.assertBadRequest(t, testenv.Patience)
	secure.Store(true)
	c.dialer.seenPlain.Store(new(time.Now().Add(-plainMemory)))
	_, err := c.do(t.Context(), nil)
	assert.Equal(t, credentials.ErrWantsTLS, err)
}
