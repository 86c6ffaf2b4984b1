// Package socket reads and writes TCP connections without telling Go's scheduler.
//
// Package net treats each call as one that may block, though its sockets never do. That wakes the runtime's
// monitor thread, which then polls every 20 µs and moves the work to another thread. On one core, those
// switches cost a sixth of a small request. Waiting, deadlines and closing are still net's own.
package socket

import (
	"context"
	"net"
)

// Dialer is net's, for TCP.
type Dialer net.Dialer

// DialContext returns a *Conn.
func (d *Dialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	c, err := (*net.Dialer)(d).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return Direct(c.(*net.TCPConn)), nil
}

// WriteBoth writes a head and a body without joining them first, and on a *Conn as one write.
func WriteBoth(to net.Conn, head, body []byte) (err error) {
	if direct, ok := to.(interface {
		writeBoth(head, body []byte) (int, error)
	}); ok {
		_, err = direct.writeBoth(head, body)
	} else {
		_, err = (&net.Buffers{head, body}).WriteTo(to)
	}
	return err
}
