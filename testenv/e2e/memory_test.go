package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"kafkapush/testenv"
)

// fillCompressible writes about total bytes of 100 KB records that zstd shrinks to almost nothing, evenly over some partitions.
func (s *scene) fillCompressible(partitions, total int) {
	const fullBatch = 9 // what fits in a producer's usual megabyte
	value := bytes.Repeat([]byte("well compressed. "), 100_000/17)
	for left := total / len(value) / partitions; left > 0; left -= fullBatch {
		s.kafka.ProduceCopies(s.topic, partitions, slices.Repeat([][]byte{value}, min(left, fullBatch)))
	}
}

// discarding is a webhook that keeps nothing of the bodies, and answers with the status that it is given for a partition.
func discarding(t *testing.T, status func(partition int) int) (url string) {
	return serveOn(t, "127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		partition, _ := strconv.Atoi(r.Header.Get("X-Kafka-Partition"))
		w.WriteHeader(status(partition))
	}))
}

func TestPromise8MemoryIsFlat(t *testing.T) {
	t.Parallel()
	for name, partitions := range map[string]int{"many partitions": testenv.Sized(200, 1000), "deep partitions": 48} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, partitions)
			s.fillCompressible(partitions, testenv.Sized(300_000_000, 2_001_000_000))
			relay := s.kafka.Relay()
			var status atomic.Int64
			status.Store(http.StatusServiceUnavailable)
			url := discarding(t, func(int) int { return int(status.Load()) })
			p := s.launch(testenv.PlainBinary(t), relay.Env(), testenv.Env{"WEBHOOK_URL": url}).AwaitListening()
			awaitTrouble(p, "webhook")

			time.Sleep(testenv.Sized(4*time.Second, time.Minute))

			t.Logf("webhook down: peak %d MiB, %d connections to %d brokers", p.PeakRSS()>>20, relay.Connections(), len(s.kafka.Addrs))
			assert.Less(t, p.PeakRSS(), int64(128<<20))
			// At most one for each loop that may ask at once, however many partitions there are: three of fetching, the end
			// offsets, join, heartbeat, commit, positions, the control group, metadata, the probe and the seed address.
			assert.LessOrEqual(t, relay.Connections(), 12*len(s.kafka.Addrs))
			assert.Len(t, s.owners(), partitions, "still a member")

			status.Store(http.StatusOK)
			s.awaitDrained()
			t.Logf("drained: peak %d MiB", p.PeakRSS()>>20)
			// The formula in docs/guarantees.md gives about 80 MiB at full speed, and the collector may double that.
			assert.Less(t, p.PeakRSS(), int64(160<<20))
		})
	}
}

func TestPromise8WaitingPartitionsDoNotStarveTheRest(t *testing.T) {
	t.Parallel()
	const waiting, flowing = 100, 4
	for _, refusal := range []int{http.StatusUnprocessableEntity, http.StatusInternalServerError, http.StatusServiceUnavailable} {
		t.Run(strconv.Itoa(refusal), func(t *testing.T) {
			s := newScene(t, waiting+flowing)
			s.fillCompressible(waiting+flowing, testenv.Sized(50_000_000, 1_000_000_000))
			url := discarding(t, func(partition int) int {
				if partition < waiting {
					return refusal
				}
				return http.StatusOK
			})
			began := time.Now()

			// The rest must not depend on a probe reaching them.
			p := s.launch(testenv.PlainBinary(t), testenv.Env{"WEBHOOK_URL": url, "BREAKER_COOLDOWN": "1h"}).AwaitListening()

			p.Await("every bad partition to wait", func() bool { return p.Metric("kafkapush_partition_waiting") >= waiting })
			for partition := int32(waiting); partition < waiting+flowing; partition++ {
				s.write(partition, "written while the others wait")
				s.awaitCommitted(partition, s.kafka.Ends(s.topic)[partition])
			}
			t.Logf("the rest drained in %s, peak %d MiB", time.Since(began), p.PeakRSS()>>20)
			assert.Less(t, p.PeakRSS(), int64(128<<20))
		})
	}
}

// Records that wait in a full buffer are let go and fetched again, and their memory is reused meanwhile.
func TestRecordsStayIntactInACrowdedBuffer(t *testing.T) {
	t.Parallel()
	valueAt := func(partition int32, offset int64) string {
		return strings.Repeat(fmt.Sprintf("%d:%d ", partition, offset), 400)
	}
	for _, ordering := range []string{"partition", "key", "none"} {
		t.Run(ordering, func(t *testing.T) {
			s := newScene(t, 16)
			for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
				var records []*kgo.Record
				for partition := range int32(16) {
					for offset := int64(i * 40); offset < int64(i*40+40); offset++ {
						records = append(records, &kgo.Record{Topic: s.topic, Partition: partition, Key: fmt.Append(nil, offset%7), Value: []byte(valueAt(partition, offset))})
					}
				}
				require.NoError(t, s.kafka.NewClient(kgo.ProducerBatchCompression(codec)).ProduceSync(t.Context(), records...).FirstErr())
			}
			s.hook.SetScript(func(*testenv.Request) testenv.Reply {
				return testenv.Reply{Status: []int{200, 200, 200, 200, 200, 422, 500, 503}[rand.N(8)]}
			})

			s.start(testenv.Env{"ORDERING": ordering, "BUFFER_BYTES": "256KiB", "BATCH_MAX_RECORDS": "16", "RETRY_DELAY": "2ms"})

			s.awaitDrained()
			last := map[string]int64{}
			for _, record := range s.hook.Accepted() {
				require.Equal(t, strconv.Quote(valueAt(record.Partition, record.Offset)), string(record.Value))
				if lane := keyLane(record); ordering != "none" {
					require.GreaterOrEqual(t, record.Offset, last[lane], lane)
					last[lane] = record.Offset
				}
			}
			for partition := range int32(16) {
				assert.Equal(t, offsetsBelow(120), slices.Sorted(slices.Values(s.accepted(partition))))
			}
		})
	}
}

func TestAKafkaBatchLargerThanTheBufferGetsThrough(t *testing.T) {
	s := newScene(t, 3)
	s.fillCompressible(3, 6_000_000)

	s.start(testenv.Env{"BUFFER_BYTES": "256KiB"})

	s.assertOnceInOrder()
}
