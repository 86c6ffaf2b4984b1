package webhook

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"math/bits"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"kafkapush/proxy/cloudevent"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

// smallCall is the memory that a call may keep however little of it is used.
const smallCall = 64 << 10

var errTimeout = errors.New("timeout")

// job is what one request is for.
type job struct {
	delivery.Request
	letter *delivery.Letter // set for DEAD_LETTER_URL
	// inBody makes a one-record format put the key and headers in the body.
	inBody bool
	// recordChoseType is set by a format whose Content-Type depends on the record.
	recordChoseType bool
}

// call is the memory of one request, which the next one reuses.
type call struct {
	client *Client
	job
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer // cancels ctx
	spent  bool        // the timer has fired, so it may yet touch the call

	body       []byte
	headers    headerList
	scratch    []byte
	key, value []byte // what the codecs made of one record
	names      [][]byte
	clock      clock
	event      cloudevent.Event
	answer     bytes.Buffer // the start of the reply's body

	reader     bytes.Reader
	readCloser io.ReadCloser
	getBody    func() (io.ReadCloser, error)

	// net/http may still be reading the request when RoundTrip returns. A body
	// of our own type would tell when it is done, but would cost a second write
	// to the socket. So we count: each connection that it gets ends in one write.
	trace               httptrace.ClientTrace
	connections, writes atomic.Int32
	connected           atomic.Bool // false while a connection is being looked for
}

func newCall(client *Client) *call {
	c := &call{client: client}
	c.timer = time.AfterFunc(time.Hour, func() { c.cancel(errTimeout) })
	c.timer.Stop()
	c.readCloser = io.NopCloser(&c.reader)
	// With this and an Idempotency-Key, net/http resends a request that met a stale connection.
	c.getBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(c.body)), nil }
	c.trace = httptrace.ClientTrace{
		GetConn:      func(string) { c.connected.Store(false) },
		GotConn:      func(httptrace.GotConnInfo) { c.connected.Store(true); c.connections.Add(1) },
		WroteRequest: func(httptrace.WroteRequestInfo) { c.writes.Add(1) },
	}
	return c
}

// poolFor returns the calls whose requests were within a doubling of this one's
// size. In one pool, small requests would keep taking large buffers and dropping them.
func (c *Client) poolFor(records []record.Record) *sync.Pool {
	size := 0
	for i := range records {
		size += records[i].Size()
	}
	return &c.calls[min(bits.Len(uint(size/smallCall)), len(c.calls)-1)]
}

// post makes one request. It also reports whether the size of the headers may be why it failed.
func (c *Client) post(ctx context.Context, job job, timeout time.Duration) (reply delivery.Reply, headersRefused bool) {
	pool := c.poolFor(job.Records)
	call, _ := pool.Get().(*call)
	if call == nil {
		call = newCall(c)
	}
	defer call.release(pool)
	call.job = job
	call.ctx, call.cancel = context.WithCancelCause(ctx)
	call.timer.Reset(timeout)

	request, sent, err := call.build()
	if err != nil {
		return local(err), false
	}
	response, err := c.opts.Transport.RoundTrip(request)
	if err != nil {
		reply = call.classError(err)
	} else {
		reply = call.classResponse(response, sent)
		_ = response.Body.Close()
	}
	reply.Sent, reply.BodyBytes = sent, len(call.body)
	if c.opts.Config.Log.Bodies {
		c.opts.Log.Info("posted to "+c.endpoint.Prefix+"URL", "topic", job.Topic, "partition", job.Partition, "offset", job.Records[0].Offset,
			"attempt", job.Attempt, "status", reply.Status, "request", string(call.body), "reply", call.shown(call.answer.String(), maxLogged))
	}
	return reply, !call.inBody && call.headers.large() && blamesHeaders(reply)
}

func (c *call) build() (request *http.Request, sent int, err error) {
	template, err := c.client.template(c.Topic)
	if err != nil {
		return nil, 0, err
	}
	if sent, err = c.client.format(c); err != nil {
		return nil, 0, err
	}
	if c.letter != nil {
		c.addLetterHeaders()
	}
	if c.client.opts.Redrive != "" {
		c.headers.add("X-Kafkapush-Redrive", "true")
	}
	c.headers.addInt("X-Kafkapush-Attempt", int64(c.Attempt))
	id := c.idempotencyKey(sent)
	c.headers.addBytes("Idempotency-Key", id)
	if signer := c.client.signer; signer != nil {
		if err := signer.sign(&c.headers, id, time.Now(), c.body); err != nil {
			return nil, 0, err
		}
	}

	request = template.WithContext(httptrace.WithClientTrace(c.ctx, &c.trace))
	request.Header = c.headers.build()
	if len(c.body) > 0 {
		c.reader.Reset(c.body)
		request.Body, request.GetBody, request.ContentLength = c.readCloser, c.getBody, int64(len(c.body))
	}
	return request, sent, nil
}

// idempotencyKey returns HASH-PARTITION-FIRST-LAST, in scratch. Two keys can
// only collide if they span the same offsets, so a short hash is enough. The
// timestamps tell a recreated topic's records from the old ones.
func (c *call) idempotencyKey(sent int) []byte {
	input := append(append(c.scratch[:0], c.client.keySalt...), c.Topic...)
	for i := range c.Records[:sent] {
		input = binary.BigEndian.AppendUint64(input, uint64(c.Records[i].Offset))
		input = binary.BigEndian.AppendUint64(input, uint64(c.Records[i].Timestamp))
	}
	var sum [8]byte
	binary.BigEndian.PutUint64(sum[:], xxhash.Sum64(input))
	c.scratch = hex.AppendEncode(input[:0], sum[:])
	for _, n := range [...]int64{int64(c.Partition), c.Records[0].Offset, c.Records[sent-1].Offset} {
		c.scratch = strconv.AppendInt(append(c.scratch, '-'), n, 10)
	}
	return c.scratch
}

// release ends the request, and keeps the call for the next unless something
// may still use it or it is far larger than this request needed.
func (c *call) release(pool *sync.Pool) {
	spent := !c.timer.Stop() || c.spent
	c.cancel(nil)
	footprint := cap(c.body) + cap(c.scratch) + cap(c.key) + cap(c.value) + c.answer.Cap() + c.headers.footprint() + c.event.Footprint()
	if spent || c.connections.Load() != c.writes.Load() || footprint > max(smallCall, 4*len(c.body)) {
		return
	}
	c.job, c.body = job{}, c.body[:0]
	clear(c.names)
	c.headers.reset()
	c.event.Reset()
	c.answer.Reset()
	c.connections.Store(0)
	c.writes.Store(0)
	c.connected.Store(false)
	pool.Put(c)
}
