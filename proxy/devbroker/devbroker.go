// Package devbroker is the in-memory Kafka behind `kafkapush dev`.
package devbroker

import (
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// Broker listens on a free port of the loopback interface.
type Broker struct{ cluster *kfake.Cluster }

// Start returns a running Broker that has some topics.
func Start(partitions int32, topics ...string) (*Broker, error) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, topics...), kfake.GroupMinSessionTimeout(time.Millisecond))
	if err != nil {
		return nil, err
	}
	return &Broker{cluster}, nil
}

// Addr is the value for KAFKA_BROKERS.
func (b *Broker) Addr() string { return b.cluster.ListenAddrs()[0] }

// Close stops the broker, and its records are gone.
func (b *Broker) Close() { b.cluster.Close() }
