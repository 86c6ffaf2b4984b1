// Package broker is all talk with Kafka: metadata, fetching, the group and
// writing. kafka-go's Transport keeps the connections; the requests on them are
// raw, since its own readers deliver aborted records and merge null with empty.
package broker

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/monitor"
)

const (
	// requestTimeout is for a request that the broker answers at once.
	requestTimeout = 5 * time.Second
	// idleTimeout closes a connection before Event Hubs silently does, at 240 s.
	idleTimeout = 3 * time.Minute
	// maxReplyBytes is above any real reply, and below "HTTP" read as a length.
	maxReplyBytes = 1<<30 + 1<<20
)

// newestVersions has the newest version of each request whose fields we fill in correctly.
var newestVersions = map[kmsg.Key]int16{
	kmsg.Produce: 9, kmsg.Fetch: 13, kmsg.ListOffsets: 7, kmsg.Metadata: 12,
	kmsg.OffsetCommit: 10, kmsg.OffsetFetch: 7, kmsg.FindCoordinator: 3, kmsg.JoinGroup: 7,
	kmsg.Heartbeat: 4, kmsg.LeaveGroup: 4, kmsg.SyncGroup: 5, kmsg.SASLHandshake: 1, kmsg.SASLAuthenticate: 1,
	kmsg.DescribeGroups: 5, kmsg.DescribeConfigs: 4, kmsg.OffsetForLeaderEpoch: 4,
}

// newestByName has the last versions that name topics, for when their ids are unknown.
var newestByName = map[kmsg.Key]int16{kmsg.Fetch: 12, kmsg.OffsetCommit: 9}

var (
	errRetired   = errors.New("the connection is closed or muted, or its login is about to expire")
	errNotKafka  = errors.New("the reply is not Kafka's protocol")
	errAbandoned = errors.New("the request was abandoned")
)

// node is one broker, wherever it listens now, or one address of KAFKA_BROKERS.
type node struct {
	cluster   *Cluster
	id        int32 // -1 for an address of KAFKA_BROKERS
	addr      atomic.Pointer[net.Addr]
	transport *kafka.Transport

	mu       sync.Mutex  // keeps troubled and addr in step with the trouble that names them
	troubled atomic.Bool // its last request failed
}

func (c *Cluster) newNode(id int32, addr string) *node {
	// A Transport for each address leaves routing to us: its own follows
	// metadata that no error refreshes, and is seconds late after a leader moves.
	n := &node{cluster: c, id: id, transport: &kafka.Transport{
		Dial:           c.dialer.dial,
		DialTimeout:    2 * requestTimeout,
		IdleTimeout:    idleTimeout,
		MetadataTTL:    time.Hour,
		MetadataTopics: []string{},
		ClientID:       c.settings.ClientID,
	}}
	n.addr.Store(new(kafka.TCP(addr)))
	return n
}

func (n *node) address() net.Addr { return *n.addr.Load() }

// moveTo has later requests go to an address.
func (n *node) moveTo(addr string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.address().String() != addr {
		n.clearTrouble()
		n.addr.Store(new(kafka.TCP(addr)))
		n.transport.CloseIdleConnections()
	}
}

func (n *node) String() string {
	if n.id < 0 {
		return n.address().String()
	}
	return fmt.Sprintf("broker %d at %s", n.id, n.address())
}

// call makes a request that the broker answers at once.
func call[Response kmsg.Response](ctx context.Context, n *node, request kmsg.Request) (Response, error) {
	response, err := n.do(ctx, &exchange{request: request}, requestTimeout)
	typed, _ := response.(Response)
	return typed, err
}

// do makes one request. Its error is about the connection; Kafka's own are in the response.
func (n *node) do(ctx context.Context, x *exchange, timeout time.Duration) (kmsg.Response, error) {
	began := time.Now()
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	addr := n.address()
	_, err := n.transport.RoundTrip(bounded, addr, x)
	for errors.Is(err, errRetired) {
		// Nothing was written, and the Transport has dropped that connection.
		_, err = n.transport.RoundTrip(bounded, addr, x)
	}
	x.state.CompareAndSwap(unsent, abandoned)
	if log := n.cluster.monitor.Log; log.Enabled(ctx, slog.LevelDebug) {
		log.Debug("Kafka request", "request", kmsg.NameForKey(x.request.Key()), "to", n.String(), "took", time.Since(began).String(), "ok", err == nil)
	}
	if err == nil {
		n.recovered()
		return x.response, nil
	}
	if deadline, ok := ctx.Deadline(); ctx.Err() == nil && (!ok || time.Until(deadline) > 0) {
		n.failed(addr, err)
	}
	return nil, err
}

// waitOut pauses for as long as a quota asks, and says so if that is long.
func (n *node) waitOut(ctx context.Context, pause time.Duration, quota string) {
	if troubles, subject := n.cluster.monitor.Troubles, quota+" on "+n.String(); pause > patience {
		troubles.Raise(monitor.AreaKafka, subject, "the broker holds requests back, as a quota is exceeded", "it goes on by itself; raise the quota of this login or KAFKA_CLIENT_ID")
		defer troubles.Clear(monitor.AreaKafka, subject)
	}
	sleep(ctx, pause)
}

// ping finds out whether the broker answers.
func (n *node) ping(ctx context.Context) error {
	_, err := call[*kmsg.ApiVersionsResponse](ctx, n, kmsg.NewPtrApiVersionsRequest())
	return err
}

func (n *node) failed(addr net.Addr, err error) {
	// Whatever broke this connection has likely broken the idle ones.
	n.transport.CloseIdleConnections()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.id < 0 || addr != n.address() {
		return
	}
	// One broken connection is routine, but one timeout has already held things up.
	// While no broker answers, the metadata loop says so once for all of them.
	netErr, _ := errors.AsType[net.Error](err)
	if (n.troubled.Swap(true) || netErr != nil && netErr.Timeout()) && n.cluster.reachable.Load() {
		cause, fix := explainBroker(err, n.cluster.settings)
		n.cluster.monitor.Troubles.Raise(monitor.AreaKafka, n.String(), cause, fix)
	}
	n.cluster.refreshSoon()
}

func (n *node) recovered() {
	if n.troubled.Load() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.clearTrouble()
	}
}

func (n *node) clearTrouble() {
	if n.troubled.Swap(false) {
		n.cluster.monitor.Troubles.Clear(monitor.AreaKafka, n.String())
	}
}

// The states of an exchange. Only one of the connection and the caller gets to
// move it from unsent, so the caller knows whether the broker may have the request.
const (
	unsent int32 = iota
	sent
	abandoned
)

// exchange is a request that kafka-go carries without looking at it. After an
// error its connection may still be using it, and all that it refers to.
type exchange struct {
	request  kmsg.Request
	byName   bool // some topic in it has no id
	pooled   bool // read the reply into frame, for the caller to put in replyBytes
	state    atomic.Int32
	response kmsg.Response
	frame    *[]byte
}

func (x *exchange) ApiKey() protocol.ApiKey                 { return protocol.ApiKey(x.request.Key()) }
func (x *exchange) Required(map[protocol.ApiKey]int16) bool { return true }

// RawExchange is called by kafka-go, on the connection's goroutine.
func (x *exchange) RawExchange(rw io.ReadWriter) (protocol.Message, error) {
	s := rw.(net.Conn).LocalAddr().(*session)
	if s.retired(x.request.Key() == kmsg.Produce.Int16()) {
		return nil, errRetired
	}
	return x, x.run(rw, s)
}

func (x *exchange) run(rw io.ReadWriter, s *session) error {
	if !x.state.CompareAndSwap(unsent, sent) {
		return errAbandoned
	}
	key := kmsg.Key(x.request.Key())
	version := min(newestVersions[key], s.versions[key])
	if x.byName {
		version = min(version, newestByName[key])
	}
	if key == kmsg.OffsetForLeaderEpoch && version < 3 {
		// Before Kafka 2.3 only brokers may ask this, and one that lacks it would hang up.
		x.response = x.request.ResponseKind()
		return nil
	}
	x.request.SetVersion(version)
	s.correlation++
	out := requestBytes.Get().(*[]byte)
	*out = s.formatter.AppendRequest((*out)[:0], x.request, s.correlation)
	_, err := rw.Write(*out)
	requestBytes.Put(out)
	if err != nil {
		return err
	}

	head := s.head[:]
	if _, err := io.ReadFull(rw, head); err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(head)) - 4
	if size < 0 || size > maxReplyBytes || int32(binary.BigEndian.Uint32(head[4:])) != s.correlation {
		return errNotKafka
	}
	var body kbin.Reader
	if x.pooled {
		if x.frame = replyBytes.Get().(*[]byte); cap(*x.frame) < size {
			*x.frame = make([]byte, size+size/4)
		}
		body.Src = (*x.frame)[:size]
	} else {
		body.Src = make([]byte, size)
	}
	if _, err := io.ReadFull(rw, body.Src); err != nil {
		return err
	}
	x.response = x.request.ResponseKind()
	if x.response.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	err = x.response.ReadFrom(body.Src)
	s.mutedUntil = time.Now().Add(throttle(x.response))
	return err
}

// throttle is how long a quota on bytes has the maker of a request wait before its next.
func throttle(response kmsg.Response) time.Duration {
	var millis int32
	switch r := response.(type) {
	case *kmsg.FetchResponse:
		millis = r.ThrottleMillis
	case *kmsg.ProduceResponse:
		millis = r.ThrottleMillis
	}
	return time.Duration(millis) * time.Millisecond
}
