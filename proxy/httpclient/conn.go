package httpclient

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"time"

	"kafkapush/proxy/credentials"
	"kafkapush/proxy/socket"
)

const (
	// smallRequest fits in the sockets' buffers, so writing it cannot wait for the server.
	smallRequest = 32 << 10
	maxReplyHead = 1 << 20
	tlsAlert     = 0x15 // the first byte of one
)

var (
	errHungUp   = fmt.Errorf("%w", ErrBroken) // before the first byte of a reply
	errLongHead = errors.New("the reply's headers are too long")
)

// conn is a connection. One request has it at a time, or else its pool.
type conn struct {
	*link
	pool   *pool
	input  limitedReader
	reader *bufio.Reader
	abort  func() // ends every read and write, from any goroutine

	expiry    *time.Timer
	expired   bool // guarded by pool.mu
	idleSince time.Time
	previous  parsedReply
}

// parsedReply is a whole reply that had no body. A busy server says the same thing,
// to the byte, many times a second, and parsing it is a tenth of a small request's cost.
type parsedReply struct {
	text   []byte
	status int
	header http.Header
}

// close is for whoever has the connection, once.
// It sends no TLS goodbye, which could block. Every message has its length, so none is needed.
func (c *conn) close() {
	c.expiry.Stop()
	c.abort()
	c.reader.Reset(nil)
	readers.Put(c.reader)
	c.reader = nil
}

// exchange writes a request and reads the head of the reply. After an error the connection is closed.
func (c *conn) exchange(ctx context.Context, request *Request) (*Response, error) {
	_ = c.SetDeadline(request.Deadline)
	response := &request.response
	*response = Response{conn: c, deadline: request.Deadline, stopWatching: context.AfterFunc(ctx, c.abort)}

	// A failed write is not the end: the server may have said why before it hung up.
	if len(request.wire)+len(request.Body) <= smallRequest {
		// The body is copied behind the head, so that both leave in one packet.
		whole := append(request.wire, request.Body...)
		request.wire = whole[:len(request.wire)]
		_, err := c.Write(whole)
		response.last = err != nil
	} else {
		// A server may answer before it has read it all, so the reply is awaited meanwhile.
		written := make(chan error, 1)
		response.written = written
		go func() { written <- socket.WriteBoth(c.Conn, request.wire, request.Body) }()
	}

	if err := c.readHead(response); err != nil {
		response.Close(false)
		return nil, err
	}
	return response, nil
}

func (c *conn) readHead(response *Response) error {
	c.input.left = maxReplyHead
	first, err := c.reader.Peek(1)
	if err != nil {
		return explain(err, errHungUp)
	}
	if first[0] == tlsAlert {
		return credentials.ErrWantsTLS
	}
	arrived, _ := c.reader.Peek(c.reader.Buffered())
	if bytes.Equal(arrived, c.previous.text) {
		response.Status, response.Header = c.previous.status, c.previous.header
		_, err = c.reader.Discard(len(arrived))
		return err
	}
	text := append(c.previous.text[:0], arrived...)
	c.previous.text = text[:0]
	return c.parseHead(response, text)
}

// parseHead reads the head of a reply, of which text had arrived when it began.
func (c *conn) parseHead(response *Response, text []byte) error {
	for response.Status < http.StatusOK && response.Status != http.StatusSwitchingProtocols { // the rest of 1xx only precede the reply
		reply, err := http.ReadResponse(c.reader, nil) //nolint:bodyclose // closing it would read it to its end, however long
		if err != nil {
			return explain(err, ErrBroken)
		}
		response.Status, response.Header, response.body = reply.StatusCode, reply.Header, reply.Body
		response.last = response.last || reply.Close || reply.StatusCode == http.StatusSwitchingProtocols
	}
	if response.body == http.NoBody {
		response.body = nil
		if read := maxReplyHead - c.input.left; read == len(text) {
			c.previous = parsedReply{text, response.Status, response.Header}
		}
	}
	c.input.left = math.MaxInt
	return nil
}

// explain says why no reply was read. The parser's own errors are not passed on, since they quote the reply.
func explain(err, otherwise error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ErrTimeout
	case credentials.IsLoginError(err):
		return err
	}
	return otherwise
}

// limitedReader is io.LimitedReader with an error at the limit, which is no end of the input.
type limitedReader struct {
	from io.Reader
	left int
}

func (l *limitedReader) Read(p []byte) (int, error) {
	if l.left <= 0 {
		return 0, errLongHead
	}
	n, err := l.from.Read(p)
	l.left -= n
	return n, err
}
