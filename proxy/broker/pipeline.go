package broker

import (
	"bufio"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Pipeline is a connection that takes requests without waiting for the replies to
// earlier ones, which kafka-go's Transport cannot. The broker serves them in order.
// One goroutine at a time may use it.
type Pipeline struct {
	node    *Node
	addr    net.Addr
	conn    net.Conn
	state   *connState
	reading sync.WaitGroup

	mu       sync.Mutex
	inFlight []*pipelined // oldest first
	closed   bool
}

type pipelined struct {
	Exchange
	began   time.Time
	timeout time.Duration // from when it is the oldest in flight
	done    func(kmsg.Response)
}

// NewPipeline connects and logs in. The Pipeline lasts until ctx is done, and must be closed.
func (n *Node) NewPipeline(ctx context.Context) (*Pipeline, error) {
	bounded, cancel := context.WithTimeout(ctx, n.cluster.RequestTimeout())
	defer cancel()
	addr := n.address()
	conn, err := n.cluster.dialer.open(bounded, "tcp", addr.String())
	if err != nil {
		if ctx.Err() == nil {
			n.failed(addr, err)
		}
		return nil, err
	}
	n.recovered()
	p := &Pipeline{node: n, addr: addr, conn: conn, state: conn.LocalAddr().(*connState)}
	_ = conn.SetWriteDeadline(time.Time{}) // the reader closes a connection that is stuck
	p.setDeadline(0)
	p.reading.Go(func() {
		defer context.AfterFunc(ctx, p.Close)()
		p.read()
	})
	return p, nil
}

// Supports reports whether the broker knows a kind of request. It hangs up on one that it does not.
func (p *Pipeline) Supports(key kmsg.Key) bool {
	_, found := p.state.versions[key]
	return found
}

// Usable is false once the connection has ended or its login is about to, and when the broker has failed or moved.
func (p *Pipeline) Usable() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.closed && !p.node.Failing() && p.addr == p.node.address() && !p.state.loginEnds()
}

// Send reports whether the broker may get the request. If so, done is called once, in
// order and on another goroutine, with the reply, or with nil when the connection fails.
func (p *Pipeline) Send(request kmsg.Request, timeout time.Duration, done func(kmsg.Response)) bool {
	x := &pipelined{Request: request, began: time.Now(), timeout: timeout, done: done}
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return false
	}
	p.inFlight = append(p.inFlight, x)
	if len(p.inFlight) == 1 {
		p.setDeadline(0)
	}
	p.mu.Unlock()
	if x.write(p.conn, p.state) != nil {
		p.conn.Close() // the reader reports it
	}
	return true
}

// Close fails the requests in flight, and waits for their done functions.
func (p *Pipeline) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.conn.Close()
	p.reading.Wait()
}

// setDeadline needs the lock. A broker that has throttled us reads nothing for that long.
func (p *Pipeline) setDeadline(throttle time.Duration) {
	wait := idleTimeout
	if len(p.inFlight) > 0 {
		wait = p.inFlight[0].timeout + throttle
	}
	_ = p.conn.SetReadDeadline(time.Now().Add(wait)) // the read fails too
}

// read also runs while nothing is in flight, so that a hang-up is seen before a
// request is lost in it: that could not be told from a lost reply.
func (p *Pipeline) read() {
	replies := bufio.NewReader(p.conn)
	var err error
	for err == nil {
		err = p.readReply(replies)
	}
	p.mu.Lock()
	lost, byUs := p.inFlight, p.closed
	p.inFlight, p.closed = nil, true
	p.mu.Unlock()
	p.conn.Close()
	if len(lost) > 0 && !byUs {
		p.node.failed(p.addr, err)
	}
	for _, x := range lost {
		p.node.logRequest(x.Request, x.began, false)
		x.done(nil)
	}
}

func (p *Pipeline) readReply(replies *bufio.Reader) error {
	if _, err := replies.Peek(1); err != nil {
		return err
	}
	p.mu.Lock()
	waiting := p.inFlight
	p.mu.Unlock()
	if len(waiting) == 0 {
		return errNotKafka
	}
	x := waiting[0]
	if err := x.read(replies, p.state); err != nil {
		return err
	}
	p.mu.Lock()
	p.inFlight = slices.Delete(p.inFlight, 0, 1)
	p.setDeadline(Throttle(x.response))
	p.mu.Unlock()
	p.node.recovered()
	p.node.logRequest(x.Request, x.began, true)
	x.done(x.response)
	return nil
}
