package broker

import (
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/config"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/record"
)

const (
	// minRefreshGap bounds what errors and unknown topics can cost the brokers.
	minRefreshGap = 50 * time.Millisecond
	// mendingAge replaces KAFKA_METADATA_MAX_AGE while a topic is missing.
	mendingAge     = time.Second
	clusterSubject = "Kafka is unreachable"
)

// Cluster keeps the connections to one Kafka cluster, and knows who leads what.
type Cluster struct {
	settings config.Kafka
	monitor  *monitor.Monitor
	dialer   *dialer
	seeds    []*node

	layout    atomic.Pointer[layout]
	reachable atomic.Bool
	refresh   signal

	mu    sync.Mutex
	nodes map[int32]*node
	asked map[string]time.Time // topics to add to metadata requests, and since when
}

// layout is one metadata reply. It never changes.
type layout struct {
	asOf     time.Time // when it was asked for; zero before the first reply
	from     *node
	brokers  []*node
	topics   map[string]*topic
	replaced chan struct{}
}

type topic struct {
	id         [16]byte // zero from brokers that have no topic ids
	err        error
	partitions []leadership
	indexes    []int // 0 to n-1, for kafka-go's balancers
}

type leadership struct {
	leader *node // nil with none
	epoch  int32
}

// exists is false for nil, so that it can follow a map lookup.
func (t *topic) exists() bool { return t != nil && len(t.partitions) > 0 }

// failure says why a topic does not exist for us.
func (t *topic) failure() error {
	if t == nil || t.err == nil {
		return kerr.UnknownTopicOrPartition
	}
	return t.err
}

func (l *layout) leadership(id record.TopicPartition) leadership {
	if t := l.topics[id.Topic]; t != nil && int(id.Partition) < len(t.partitions) {
		return t.partitions[id.Partition]
	}
	return leadership{}
}

// NewCluster connects to nothing yet. Nothing else works until Run is running.
func NewCluster(settings config.Kafka, m *monitor.Monitor) (*Cluster, error) {
	d, err := newDialer(settings)
	if err != nil {
		return nil, err
	}
	c := &Cluster{settings: settings, monitor: m, dialer: d, refresh: newSignal(), nodes: map[int32]*node{}, asked: map[string]time.Time{}}
	for _, addr := range settings.Brokers {
		c.seeds = append(c.seeds, c.newNode(-1, addr))
	}
	c.layout.Store(&layout{replaced: make(chan struct{})})
	return c, nil
}

// Reachable reports whether the last metadata request was answered, and some broker that it named answers.
func (c *Cluster) Reachable() bool {
	return c.reachable.Load() && slices.ContainsFunc(c.layout.Load().brokers, func(n *node) bool { return !n.troubled.Load() })
}

// Run keeps the metadata current until ctx is done.
func (c *Cluster) Run(ctx context.Context) {
	var prober sync.WaitGroup
	prober.Go(func() { c.probe(ctx) })
	defer func() {
		prober.Wait()
		for _, n := range append(c.knownNodes(), c.seeds...) {
			n.transport.CloseIdleConnections()
		}
	}()
	pulse := c.monitor.Watchdog.Watch("metadata")
	defer pulse.Close()

	for failures := 0; ctx.Err() == nil; {
		err := c.update(ctx, pulse)
		pulse.Rest()
		c.reachable.Store(err == nil)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			cause, fix := explainCluster(err, c.settings)
			c.monitor.Troubles.Raise(monitor.AreaKafka, clusterSubject, cause, fix)
			failures++
			sleep(ctx, c.reconnectDelay(failures))
			continue
		}
		failures = 0
		c.monitor.Troubles.Clear(monitor.AreaKafka, clusterSubject)
		age, topics := c.settings.MetadataMaxAge, c.layout.Load().topics
		if slices.ContainsFunc(c.settings.Topics, func(name string) bool { return !topics[name].exists() }) {
			age = min(age, mendingAge)
		}
		sleep(ctx, minRefreshGap)
		c.refresh.wait(ctx, age-minRefreshGap)
	}
}

// probe ends the trouble of a broker that is back, even if nothing else needs it.
func (c *Cluster) probe(ctx context.Context) {
	for sleep(ctx, time.Second) {
		for _, n := range c.layout.Load().brokers {
			if n.troubled.Load() && c.reachable.Load() {
				_ = n.ping(ctx) // the node records the result
			}
		}
	}
}

func (c *Cluster) reconnectDelay(failures int) time.Duration {
	delay := float64(c.settings.ReconnectDelay) * math.Exp2(float64(min(failures-1, 30)))
	return time.Duration(min(delay, float64(c.settings.ReconnectMaxDelay)) * (1 - rand.Float64()/4))
}

func (c *Cluster) refreshSoon() { c.refresh.raise() }

// refreshAfter asks for metadata after some failures in a row: at once for the
// first few, and then no more often than while a topic is missing.
func (c *Cluster) refreshAfter(failures int) {
	if failures <= 3 || time.Since(c.layout.Load().asOf) > mendingAge {
		c.refreshSoon()
	}
}

// fresh waits for metadata that is newer than the call, and covers some topics.
func (c *Cluster) fresh(ctx context.Context, topics ...string) (*layout, error) {
	since := c.include(topics...)
	c.refreshSoon()
	return c.layoutAfter(ctx, since)
}

// include has the first metadata request after the time that it returns cover some topics.
func (c *Cluster) include(topics ...string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	since := time.Now()
	for _, name := range topics {
		c.asked[name] = since
	}
	return since
}

func (c *Cluster) layoutAfter(ctx context.Context, since time.Time) (*layout, error) {
	for {
		l := c.layout.Load()
		if l.asOf.After(since) {
			return l, nil
		}
		select {
		case <-l.replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// update asks one node after another for metadata, the last that answered first.
func (c *Cluster) update(ctx context.Context, pulse *monitor.Pulse) error {
	last := c.layout.Load()
	c.mu.Lock()
	asOf, asked := time.Now(), maps.Clone(c.asked)
	c.mu.Unlock()

	var names []string
	if c.settings.TopicPattern == nil {
		names = append(slices.Collect(maps.Keys(asked)), c.settings.Topics...)
		for name, t := range last.topics {
			if t.exists() {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		names = append([]string{}, slices.Compact(names)...)
	}

	candidates := slices.Concat(c.seeds, last.brokers)
	rand.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
	if at := slices.Index(candidates, last.from); at > 0 {
		candidates[0], candidates[at] = candidates[at], candidates[0]
	}
	errs := map[*node]error{}
	for _, n := range candidates {
		pulse.Expect(requestTimeout)
		response, err := metadata(ctx, n, names)
		if err != nil {
			errs[n] = err
			continue
		}
		next := c.newLayout(response)
		next.asOf, next.from = asOf, n
		c.mu.Lock()
		maps.DeleteFunc(c.asked, func(_ string, since time.Time) bool { return asOf.After(since) })
		c.mu.Unlock()
		c.layout.Store(next)
		close(last.replaced)
		return nil
	}
	// A refused login says more than an address that is down, and one seed's error does not flicker.
	for _, n := range c.seeds {
		if dialErr := new(net.OpError); !errors.As(errs[n], &dialErr) {
			return errs[n]
		}
	}
	return errs[c.seeds[0]]
}

// metadataRequest asks about some topics, or about all for nil. It never creates one.
func metadataRequest(names []string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	if names != nil {
		request.Topics = make([]kmsg.MetadataRequestTopic, len(names))
	}
	for i := range names {
		request.Topics[i].Topic = &names[i]
	}
	return request
}

func metadata(ctx context.Context, n *node, names []string) (*kmsg.MetadataResponse, error) {
	response, err := call[*kmsg.MetadataResponse](ctx, n, metadataRequest(names))
	if err == nil && len(response.Brokers) == 0 {
		err = kerr.BrokerNotAvailable // it is still starting
	}
	return response, err
}

func (c *Cluster) newLayout(response *kmsg.MetadataResponse) *layout {
	l := &layout{topics: map[string]*topic{}, replaced: make(chan struct{})}
	byID := map[int32]*node{}
	for _, b := range response.Brokers {
		byID[b.NodeID] = c.node(b.NodeID, b.Host, b.Port)
		l.brokers = append(l.brokers, byID[b.NodeID])
	}
	for _, n := range c.knownNodes() {
		if byID[n.id] == nil {
			n.recovered() // it has left the cluster, and nothing waits for it
		}
	}
	for _, from := range response.Topics {
		if from.Topic == nil {
			continue
		}
		t := &topic{id: from.TopicID, err: kerr.ErrorForCode(from.ErrorCode), partitions: make([]leadership, len(from.Partitions))}
		for i, p := range from.Partitions {
			if p.Partition >= 0 && int(p.Partition) < len(t.partitions) {
				t.partitions[p.Partition] = leadership{leader: byID[p.Leader], epoch: p.LeaderEpoch}
			}
			t.indexes = append(t.indexes, i)
		}
		l.topics[*from.Topic] = t
	}
	return l
}

// node returns the one node for a broker, which follows it to a new address.
func (c *Cluster) node(id int32, host string, port int32) *node {
	addr := net.JoinHostPort(host, strconv.Itoa(int(port)))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[id] == nil {
		c.nodes[id] = c.newNode(id, addr)
	}
	c.nodes[id].moveTo(addr)
	return c.nodes[id]
}

func (c *Cluster) knownNodes() []*node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.nodes))
}
