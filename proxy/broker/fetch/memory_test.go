package fetch

import (
	"bytes"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/broker/batch"
	"kafkapush/proxy/record"
)

// smallBuffer keeps these tests quick. A batch of 1,000 records of 64 bytes is to it as 1 MB is to the default.
const smallBuffer = "BUFFER_BYTES=1MiB"

// startBacklog has 48 partitions read slowly, each with some batches.
func (r *rig) startBacklog(compression compress.Compression, batches int) (readers []*reader) {
	r.CreateTopic("backlog", make([]int32, 48)...)
	b := newBatch(1000, 64, compression)
	r.start(smallBuffer)
	for partition := range int32(48) {
		id := record.TopicPartition{Topic: "backlog", Partition: partition}
		for range batches {
			r.append(id, b)
		}
		readers = append(readers, r.read(id, record.Progress{}, time.Second))
	}
	return readers
}

func TestLiveRecordsPassAnotherTopicsBacklog(t *testing.T) {
	for _, compression := range []compress.Compression{compress.None, compress.Zstd} {
		t.Run(compression.String(), func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				backlog := r.startBacklog(compression, 2)
				live := r.readOrders()

				for n := range int64(8) {
					time.Sleep(time.Second)
					r.append(orders0, newBatch(1, 50_000, compression))
					r.expect(live, 0, n+1, 50*time.Millisecond)
					used, limit := r.Buffered()
					require.Greater(t, used, limit, "the buffer is full")
					require.Less(t, used, 2*limit)
				}

				assert.Equal(t, "memory for backlog: "+waitsForMemory+"; it goes on as they are delivered; raise BUFFER_BYTES to serve more partitions at once\n", r.Troubles())
				assert.Equal(t, 1, strings.Count(r.Log(), waitsForMemory))
				for _, w := range backlog {
					assert.Equal(t, len(w.got()) == 0, r.Describe(w.Partition).Waiting != nil, "those that wait say so")
				}
				time.Sleep(2 * time.Minute)
				for _, w := range backlog {
					assert.Len(t, w.got(), 2000)
				}
				assert.Empty(t, r.Troubles())
			})
		})
	}
}

func TestABatchTooLargeForTheReserveIsFirstInLine(t *testing.T) {
	for _, compression := range []compress.Compression{compress.None, compress.Zstd} {
		t.Run(compression.String(), func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.startBacklog(compression, 20)
				live := r.readOrders()
				time.Sleep(time.Second)

				r.append(orders0, newBatch(1, 300_000, compression))

				time.Sleep(time.Second)
				assert.Empty(t, live.got(), "there is no room")
				assert.Less(t, len(r.fetches()), 80, "it is not fetched over and over")
				r.expect(live, 0, 1, 10*time.Second) // when the first of the backlog's batches is finished
			})
		})
	}
}

func TestManyTopicsTogetherStayWithinTheFormula(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		const size = 200_000
		var ids []record.TopicPartition
		for name := range strings.SplitSeq("abcdefghijklmnopqrstuvwxyz", "") {
			r.CreateTopic(name, 0)
			ids = append(ids, record.TopicPartition{Topic: name})
			r.append(ids[len(ids)-1], newBatch(1, size, compress.None))
			r.append(ids[len(ids)-1], newBatch(1, size, compress.Lz4))
		}
		r.start(smallBuffer)
		var readers []*reader
		for _, id := range ids {
			readers = append(readers, r.read(id, record.Progress{}, time.Second))
		}

		for range 200 {
			time.Sleep(100 * time.Millisecond)
			used, limit := r.Buffered()
			require.Less(t, used, 2*limit+size)
		}

		for _, w := range readers {
			assert.Len(t, w.got(), 2)
		}
	})
}

// Not parallel, since it counts the process's allocations.
func TestAnOutsizeBatchTakesItsSizeOnce(t *testing.T) {
	const size = 24 << 20
	plain := newBatch(24, size/24, compress.None)
	packed := map[string]kmsg.RecordBatch{}
	for _, compression := range []compress.Compression{compress.Gzip, compress.Snappy, compress.Lz4, compress.Zstd} {
		b := plain
		b.Records, _ = batch.Compress(compression, plain.Records)
		b.Attributes = int16(compression)
		packed[compression.String()] = b
	}
	bare := packed["snappy"]
	bare.Records = snappy.Encode(nil, plain.Records)
	packed["bare snappy"] = bare

	for name, b := range packed {
		f := New(nil, 16<<20)
		p := f.Open(orders0, [16]byte{}, record.Progress{}, nil, nil)
		p.batch = batch.Reader{RecordBatch: b}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)

		unpacked, err := f.unpack(p)

		runtime.ReadMemStats(&after)
		require.NoError(t, err, name)
		assert.True(t, bytes.Equal(plain.Records, unpacked.bytes), name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size+18<<20), "%s: beside the batch, only the decoder's window", name)

		p.batch = batch.Reader{RecordBatch: b}
		second, err := f.unpack(p)
		assert.NoError(t, err)
		assert.Nil(t, second, "%s: one at a time", name)
	}
}

func BenchmarkUnpack(b *testing.B) {
	for _, compression := range []compress.Compression{compress.Gzip, compress.Snappy, compress.Lz4, compress.Zstd} {
		b.Run(compression.String(), func(b *testing.B) {
			f, packed := New(nil, 16<<20), newBatch(80, 200, compression)
			p := f.Open(orders0, [16]byte{}, record.Progress{}, nil, nil)
			b.ReportAllocs()
			for b.Loop() {
				p.batch = batch.Reader{RecordBatch: packed}
				unpacked, _ := f.unpack(p)
				unpacked.unref()
			}
		})
	}
}
