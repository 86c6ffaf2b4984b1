package testenv

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Cluster is one test's handle on Kafka. Its methods fail that test on an error.
type Cluster struct {
	Addrs  []string       // of each broker's plaintext listener
	Client *kgo.Client    // writes each record to the partition that it names
	Admin  *kadm.Client   // on Client
	Fake   *kfake.Cluster // nil on real Kafka

	t       T
	brokers lifecycle // nil where the cluster is not this test's own
}

// lifecycle stops and starts brokers, which keep their data and address.
type lifecycle interface {
	kill(broker int)
	restart(broker int)
}

// RealKafka reports whether the suite runs on Apache Kafka, not on the embedded broker.
func RealKafka() bool { return os.Getenv("TESTENV_KAFKA") != "" }

// NeedRealKafka skips a test that needs Apache Kafka or its tools, unless TESTENV_KAFKA is set.
func NeedRealKafka(t T) {
	t.Helper()
	if !RealKafka() {
		t.Skipf("needs Java and Maven: set TESTENV_KAFKA=real")
	}
}

var sharedReal = shared("real Kafka", func(t T) []string { return StartReal(t, RealOptions{}).Addrs })

// Kafka returns the cluster that TESTENV_KAFKA chooses. Other tests may be using it.
func Kafka(t T) *Cluster {
	t.Helper()
	switch choice := os.Getenv("TESTENV_KAFKA"); choice {
	case "":
		return StartEmbedded(t, 1)
	case "real":
		return Connect(t, sharedReal(t))
	default:
		return Connect(t, strings.Split(choice, ","))
	}
}

// OwnKafka starts a cluster, embedded or real as the suite is, whose brokers the test may kill.
func OwnKafka(t T, brokers int) *Cluster {
	t.Helper()
	if RealKafka() {
		return StartReal(t, RealOptions{Brokers: brokers})
	}
	return StartEmbedded(t, brokers, kfake.DataDir(t.TempDir()))
}

// Connect returns a handle on a running cluster. The options, such as a login, are its client's.
func Connect(t T, addrs []string, options ...kgo.Opt) *Cluster {
	t.Helper()
	c := &Cluster{t: t, Addrs: addrs}
	c.Client = c.NewClient(options...)
	c.Admin = kadm.NewClient(c.Client)
	return c
}

// NewClient returns another franz-go client, closed when the test ends.
func (c *Cluster) NewClient(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.Addrs...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.UnknownTopicRetries(-1),
		kgo.FetchMaxWait(250 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RequestRetries(200),
	}, options...)...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// Brokers is the value for KAFKA_BROKERS.
func (c *Cluster) Brokers() string { return strings.Join(c.Addrs, ",") }

// PushEnv returns the settings that push topics to a URL, in a new group.
func (c *Cluster) PushEnv(url string, topics ...string) Env {
	return Env{"KAFKA_BROKERS": c.Brokers(), "KAFKA_TOPICS": strings.Join(topics, ","), "KAFKA_GROUP": Name("group"), "WEBHOOK_URL": url}
}

// ProduceEnv returns the settings that open /produce for topics.
func (c *Cluster) ProduceEnv(topics ...string) Env {
	return Env{"KAFKA_BROKERS": c.Brokers(), "PRODUCE_TOPICS": strings.Join(topics, ","), "PRODUCE_TOKEN": "testenv-produce-token"}
}

// KillBroker ends one broker of the test's own cluster at once.
func (c *Cluster) KillBroker(broker int) { c.brokers.kill(broker) }

// RestartBroker starts a killed broker again and waits until it serves.
func (c *Cluster) RestartBroker(broker int) { c.brokers.restart(broker) }

// Context returns a context for one call to Kafka.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Sized(Patience, 5*Patience))
	c.t.Cleanup(cancel)
	return ctx
}

// StartEmbedded starts the embedded broker, whatever TESTENV_KAFKA says.
// A lone broker keeps its records over a restart only if it has a kfake.DataDir.
func StartEmbedded(t T, brokers int, options ...kfake.Opt) *Cluster {
	t.Helper()
	e := &embedded{}
	var addrs []string
	for range brokers {
		port := FreePort()
		e.ports, addrs = append(e.ports, port), append(addrs, loopback(port))
	}
	e.options = append([]kfake.Opt{kfake.Ports(e.ports...), kfake.GroupMinSessionTimeout(minSession)}, options...)
	e.cluster = Connect(t, addrs)
	e.cluster.brokers = e
	e.start()
	return e.cluster
}

// minSession is the shortest session that the test brokers allow.
const minSession = 500 * time.Millisecond

type embedded struct {
	cluster *Cluster
	ports   []int
	options []kfake.Opt
}

func (e *embedded) start() {
	fake, err := kfake.NewCluster(e.options...)
	require.NoError(e.cluster.t, err)
	e.cluster.t.Cleanup(fake.Close)
	e.cluster.Fake = fake
}

func (e *embedded) kill(broker int) {
	if len(e.ports) == 1 {
		e.cluster.Fake.Close()
		return
	}
	require.NoError(e.cluster.t, e.cluster.Fake.RemoveNode(int32(broker)))
}

func (e *embedded) restart(broker int) {
	Eventually(e.cluster.t, "the broker's port to be free", func() bool { return bindable(e.ports[broker]) })
	if len(e.ports) == 1 {
		e.start()
		return
	}
	_, _, err := e.cluster.Fake.AddNode(int32(broker), e.ports[broker])
	require.NoError(e.cluster.t, err)
}
