package httpclient

import (
	"bufio"
	"crypto/tls"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A balancer picks a replica for each connection, so only new connections find new replicas.
const (
	// maxAge ends every connection, a quarter earlier at random so that they do not all end together.
	// It is also under the idle timeouts of the NATs and balancers that drop a connection silently.
	maxAge = 45 * time.Second
	// renewEvery ends one connection early, so that even a single one goes round ten replicas in a minute.
	renewEvery = 5 * time.Second
	// Past checkAfter, an idle connection is asked whether the server has closed it. Busy ones are spared the system call.
	checkAfter = 2 * time.Millisecond
)

// pool holds the idle connections. One is made only when none is idle or in
// place of another, so there are never more than there were requests at once.
type pool struct {
	mu       sync.Mutex
	idle     []*conn // the most recently used is last
	renewed  time.Time
	wantsNew bool // a connection was closed so that the next request makes one
}

// readers spares an outage, in which each request has a new connection, half of its garbage.
var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

func (p *pool) newConn(link *link) *conn {
	c := &conn{link: link, pool: p, input: limitedReader{from: link}}
	c.reader = readers.Get().(*bufio.Reader)
	c.reader.Reset(&c.input)
	c.abort = func() { _ = link.socket.Close() }
	c.expiry = time.AfterFunc(maxAge-rand.N(maxAge/4), func() { p.expire(c) })
	return c
}

// take returns an idle connection that is still open and was made with these TLS files, or nil.
func (p *pool) take(current *tls.Config) *conn {
	for {
		c := p.pop()
		if c == nil || c.made == current && (time.Since(c.idleSince) < checkAfter || isQuiet(c.socket)) {
			return c
		}
		c.close()
	}
}

func (p *pool) pop() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 || p.wantsNew {
		p.wantsNew = false
		return nil
	}
	c := p.idle[last]
	p.idle = slices.Delete(p.idle, last, last+1)
	return c
}

// put keeps a connection for the next request, or closes it if its time is up.
func (p *pool) put(c *conn) {
	c.idleSince = time.Now()
	p.mu.Lock()
	renew := c.idleSince.Sub(p.renewed) >= renewEvery
	if renew {
		p.renewed, p.wantsNew = c.idleSince, true
	}
	keep := !renew && !c.expired
	if keep {
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	if !keep {
		c.close()
	}
}

// expire closes a connection now if it is idle, or else when its request ends.
func (p *pool) expire(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.expired = true
	if i := slices.Index(p.idle, c); i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
		c.close()
	}
}

func (p *pool) closeIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		c.close()
	}
	p.idle = nil
}
