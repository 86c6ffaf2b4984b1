package testenv_test

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"kafkapush/testenv"
)

// fillCompressible writes about total bytes of 100 KB records that zstd shrinks to almost nothing, evenly over some partitions.
func (s *scene) fillCompressible(partitions, total int) {
	value := bytes.Repeat([]byte("well compressed. "), 100_000/17)
	writer := s.kafka.NewClient(kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerLinger(time.Second), kgo.MaxBufferedRecords(1<<20))
	each := total / len(value) / partitions
	ctx := s.kafka.Context()
	for partition := range int32(partitions) {
		for range each {
			writer.Produce(ctx, &kgo.Record{Topic: s.topic, Partition: partition, Value: value}, func(_ *kgo.Record, err error) { assert.NoError(s.t, err) })
		}
	}
	require.NoError(s.t, writer.Flush(ctx))
}

func TestPromise8MemoryIsFlat(t *testing.T) {
	t.Parallel()
	for name, partitions := range map[string]int{"many partitions": testenv.Sized(200, 1000), "deep partitions": 48} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, partitions)
			s.fillCompressible(partitions, testenv.Sized(400_000_000, 2_001_000_000))
			relay := s.kafka.Relay()
			url := serveOn(t, "127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
			p := s.launch(testenv.PlainBinary(t), relay.Env(), testenv.Env{"WEBHOOK_URL": url}).AwaitListening()
			s.awaitShared(1)
			p.Await("attempts", func() bool { return p.Metric("kafkapush_webhook_attempts_total") >= 10 })

			time.Sleep(testenv.Sized(5*time.Second, time.Minute))

			t.Logf("webhook down: peak %d MiB, %d connections to %d brokers", p.PeakRSS()>>20, relay.Connections(), len(s.kafka.Addrs))
			assert.Less(t, p.PeakRSS(), int64(128<<20))
			assert.LessOrEqual(t, relay.Connections(), 8*len(s.kafka.Addrs))
			assert.Len(t, s.owners(), partitions, "still a member")
		})
	}
}

func TestPromise8WaitingPartitionsDoNotStarveTheRest(t *testing.T) {
	const waiting, flowing = 100, 4
	s := newScene(t, waiting+flowing)
	s.fillCompressible(waiting+flowing, testenv.Sized(100_000_000, 1_000_000_000))
	url := serveOn(t, "127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if partition, _ := strconv.Atoi(r.Header.Get("X-Kafka-Partition")); partition < waiting {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	}))

	p := s.launch(testenv.PlainBinary(t), testenv.Env{"WEBHOOK_URL": url}).AwaitListening()

	p.Await("every bad partition to wait", func() bool { return p.Metric("kafkapush_partition_waiting") == waiting })
	for partition := int32(waiting); partition < waiting+flowing; partition++ {
		s.write(partition, "written while the others wait")
		s.awaitCommitted(partition, s.kafka.Ends(s.topic)[partition])
	}
	t.Logf("peak %d MiB", p.PeakRSS()>>20)
	assert.Less(t, p.PeakRSS(), int64(128<<20))
}

func TestAKafkaBatchLargerThanTheBufferGetsThrough(t *testing.T) {
	s := newScene(t, 3)
	s.fillCompressible(3, 6_000_000)

	s.start(testenv.Env{"BUFFER_BYTES": "256KiB"})

	s.assertOnceInOrder()
}
