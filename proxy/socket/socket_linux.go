package socket

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

// Conn is a TCP connection whose Read and Write bypass the scheduler.
type Conn struct {
	*net.TCPConn
	reads, writes direction
}

// Direct takes a connection over.
func Direct(tcp *net.TCPConn) *Conn {
	raw, _ := tcp.SyscallConn() // fails only for nil
	d := &Conn{
		TCPConn: tcp,
		reads:   direction{op: "read", conn: tcp, call: read, await: raw.Read},
		writes:  direction{op: "write", conn: tcp, call: write, await: raw.Write},
	}
	d.reads.attempt, d.writes.attempt = d.reads.try, d.writes.try
	return d
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.reads.mu.Lock()
	defer c.reads.mu.Unlock()
	n, err := c.reads.transfer(p, nil)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) { return c.writeBoth(p, nil) }

func (c *Conn) writeBoth(head, body []byte) (written int, _ error) {
	c.writes.mu.Lock()
	defer c.writes.mu.Unlock()
	for len(head)+len(body) > 0 {
		if len(head) == 0 {
			head, body = body, nil
		}
		n, err := c.writes.transfer(head, body)
		if err != nil {
			return written, err
		}
		written += n
		head, body = head[min(n, len(head)):], body[max(n-len(head), 0):]
	}
	return written, nil
}

// direction keeps a call's arguments and results in fields, so that it allocates nothing.
type direction struct {
	op      string
	conn    net.Conn
	call    func(fd int, p, more []byte) (int, error)
	await   func(attempt func(fd uintptr) bool) error // repeats the attempt whenever the socket is ready
	attempt func(fd uintptr) bool                     // try, bound once

	mu          sync.Mutex
	bytes, more []byte
	moved       int
	err         error
}

func (d *direction) try(fd uintptr) (done bool) {
	for d.err = syscall.EINTR; d.err == syscall.EINTR; { //nolint:errorlint // an errno comes bare
		d.moved, d.err = d.call(int(fd), d.bytes, d.more)
	}
	return d.err != syscall.EAGAIN //nolint:errorlint // the same
}

// transfer moves some of p, which is not empty, and then of more. It fails with the errors of package net.
func (d *direction) transfer(p, more []byte) (int, error) {
	d.bytes, d.more = p, more
	err := d.await(d.attempt)
	d.bytes, d.more = nil, nil
	if err == nil && d.err == nil {
		return d.moved, nil
	}
	cause := os.NewSyscallError(d.op, d.err)
	if waiting, failed := err.(*net.OpError); failed { //nolint:errorlint // it is replaced, not matched
		cause = waiting.Err
	}
	return 0, &net.OpError{Op: d.op, Net: "tcp", Source: d.conn.LocalAddr(), Addr: d.conn.RemoteAddr(), Err: cause}
}
