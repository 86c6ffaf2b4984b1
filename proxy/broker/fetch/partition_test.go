package fetch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/broker"
	"kafkapush/proxy/broker/batch"
	"kafkapush/proxy/config"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/record"
)

// From Kafka's description of the format.
const (
	lengthAt, lengthEnd, magicAt, crcAt, attributesAt = 8, 12, 16, 17, 21
	logAppendTimeBit, transactionalBit, controlBit    = 0x08, 0x10, 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// logWriter builds a log with franz-go's encoders, so that our reader meets another's writer.
type logWriter struct {
	random *rand.Rand
	reply  kmsg.FetchResponseTopicPartition
	next   int64
	open   map[int64]int64 // producers in a transaction, and its first offset
}

func (w *logWriter) bytes() []byte {
	switch w.random.IntN(6) {
	case 0:
		return nil
	case 1:
		return []byte{}
	case 2:
		return bytes.Repeat([]byte("abc"), w.random.IntN(2000))
	}
	return binary.AppendUvarint(nil, w.random.Uint64())
}

func (w *logWriter) compress(plain []byte, codec int) ([]byte, int16) {
	if codec == 0 {
		return plain, 0
	}
	if w.random.IntN(2) == 0 {
		packed, _ := batch.Compress(compress.Compression(codec), plain) // frames snappy as Java does
		return packed, int16(codec)
	}
	packed, used := franzCompressors[codec].Compress(new(bytes.Buffer), plain)
	return packed, int16(used)
}

var franzCompressors = func() (all [5]kgo.Compressor) {
	for i, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		all[i+1], _ = kgo.DefaultCompressor(codec)
	}
	return all
}()

// batch appends records, of which compaction may have removed any.
func (w *logWriter) batch(attributes int16, producer int64, records []kmsg.Record, codec int) {
	b := kmsg.RecordBatch{
		FirstOffset: w.next, Magic: 2, ProducerID: producer, LastOffsetDelta: int32(len(records) - 1),
		FirstTimestamp: 1_700_000_000_000, MaxTimestamp: 1_700_000_005_000,
	}
	for i, r := range records {
		if attributes&controlBit == 0 && w.random.IntN(4) == 0 {
			continue
		}
		r.OffsetDelta, r.TimestampDelta64 = int32(i), w.random.Int64N(10_000)-5000
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
		b.NumRecords++
	}
	if b.NumRecords > 0 {
		b.Records, b.Attributes = w.compress(b.Records, codec)
	}
	b.Attributes |= attributes
	w.reply.RecordBatches = batch.Append(w.reply.RecordBatches, &b)
	w.next += int64(len(records) + w.random.IntN(8)/7*3)
}

func (w *logWriter) data() {
	records := make([]kmsg.Record, 1+w.random.IntN(6))
	for i := range records {
		records[i] = kmsg.Record{Key: w.bytes(), Value: w.bytes()}
		for range w.random.IntN(3) {
			records[i].Headers = append(records[i].Headers, kmsg.Header{Key: string(w.bytes()), Value: w.bytes()})
		}
	}
	attributes, producer := int16(w.random.IntN(2)*logAppendTimeBit), w.random.Int64N(4)-1
	if _, open := w.open[producer]; producer > 0 {
		if attributes |= transactionalBit; !open {
			w.open[producer] = w.next
		}
	}
	w.batch(attributes, producer, records, w.random.IntN(5))
}

func (w *logWriter) endTransaction(producer int64) {
	first, open := w.open[producer]
	if !open {
		return
	}
	delete(w.open, producer)
	committed := byte(w.random.IntN(2))
	if committed == 0 {
		w.reply.AbortedTransactions = append(w.reply.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: producer, FirstOffset: first})
	}
	w.batch(transactionalBit|controlBit, producer, []kmsg.Record{{Key: []byte{0, 0, 0, committed}, Value: make([]byte, 6)}}, 0)
}

func (w *logWriter) legacy() {
	m := kmsg.MessageV1{Offset: w.next, Magic: 1, Timestamp: 1_500_000_000_000, Key: w.bytes(), Value: w.bytes()}
	raw := m.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[lengthAt:], uint32(len(raw)-lengthEnd))
	binary.BigEndian.PutUint32(raw[lengthEnd:], crc32.ChecksumIEEE(raw[magicAt:]))
	w.reply.RecordBatches = append(w.reply.RecordBatches, raw...)
	w.next++
}

func randomLog(seed uint64) (reply kmsg.FetchResponseTopicPartition, from int64) {
	w := &logWriter{random: rand.New(rand.NewPCG(seed, 0)), open: map[int64]int64{}, next: int64(seed%3) << 40}
	first := w.next
	for range w.random.IntN(8) / 6 * 2 {
		w.legacy()
	}
	for range 1 + w.random.IntN(12) {
		w.data()
		w.endTransaction(w.random.Int64N(5))
	}
	w.endTransaction(1)
	w.endTransaction(2)
	if whole := len(w.reply.RecordBatches); w.random.IntN(2) == 0 {
		w.batch(0, -1, make([]kmsg.Record, 3), 0)
		w.reply.RecordBatches = w.reply.RecordBatches[:whole+w.random.IntN(batch.HeaderBytes)] // cut short, as a fetch may be
	}
	return w.reply, first + w.random.Int64N(2)
}

// readReply passes a reply through the fetcher to a Partition, and reads it some records at a time.
func readReply(t testing.TB, reply kmsg.FetchResponseTopicPartition, from int64, committedOnly bool, step int) (records []record.Record, next int64, fault error) {
	cluster, err := broker.NewCluster(config.Kafka{ReconnectDelay: time.Hour, ReconnectMaxDelay: time.Hour}, &monitor.Monitor{Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	f := New(cluster, 1<<30)
	f.unpackers = sharedUnpackers
	p := f.Open(record.TopicPartition{}, [16]byte{}, record.Progress{Offset: from}, nil, nil)
	p.Read(from, make([]record.Record, 0, 1))
	reply.AbortedTransactions = slices.Clone(reply.AbortedTransactions)
	reply.PreferredReadReplica = -1
	answer := newFetchAnswer(p.TopicPartition, &reply, committedOnly)
	(&fetchLoop{Fetcher: f}).applyAnswer(p, &answer, time.Now())

	for next = from; ; {
		chunk := p.Read(next, make([]record.Record, 0, step))
		for _, r := range chunk.Records {
			r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), append(record.Headers(nil), r.Headers...)
			records = append(records, r)
		}
		if chunk.Release != nil {
			chunk.Release()
		}
		if chunk.Next == next {
			break
		}
		next = chunk.Next
	}
	f.Close(p)
	assert.Zero(t, f.memory.total.Load(), "every buffer is given back")
	return records, next, p.fault
}

// sharedUnpackers spares each reply the cost of new decoders.
var sharedUnpackers = New(nil, 0).unpackers

func TestReaderAgreesWithFranzGo(t *testing.T) {
	t.Parallel()
	total := 0
	for seed := range uint64(600) {
		reply, from := randomLog(seed)
		committedOnly, isolation := seed%4 != 0, kgo.ReadUncommitted()
		if committedOnly {
			isolation = kgo.ReadCommitted()
		}
		got, next, fault := readReply(t, reply, from, committedOnly, 1+int(seed%7))
		require.NotErrorIs(t, fault, batch.ErrCorrupt, "seed %d", seed)

		theirs, theirNext := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: isolation}, &reply, franzDecompressor, nil)
		if theirs.Err != nil { // franz-go minds a reply that has nothing new before the batch that was cut short
			require.ErrorContains(t, theirs.Err, "only a part of the batch", "seed %d", seed)
			require.Equal(t, from, theirNext, "seed %d", seed)
		}
		var want []record.Record
		for _, r := range theirs.Records {
			var headers record.Headers
			for _, h := range r.Headers {
				headers = headers.Append(h.Key, h.Value)
			}
			want = append(want, record.Record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value, Headers: headers})
		}
		require.Equal(t, want, got, "seed %d", seed)
		require.Equal(t, theirNext, next, "seed %d", seed)
		total += len(want)
	}
	assert.Greater(t, total, 5000)
}

var franzDecompressor = kgo.DefaultDecompressor()

func TestADamagedBatchStopsTheReaderBeforeIt(t *testing.T) {
	t.Parallel()
	var log []byte
	for offset := range int64(3) {
		log = batch.Append(log, &kmsg.RecordBatch{FirstOffset: offset, Magic: 2, NumRecords: 1, Records: batch.AppendRecord(nil, &record.Record{Value: []byte("value")}, 0, 0)})
	}
	log[len(log)*2/3-3] ^= 1

	records, next, fault := readReply(t, kmsg.FetchResponseTopicPartition{RecordBatches: log}, 0, true, 10)

	assert.Len(t, records, 1)
	assert.EqualValues(t, 1, next)
	assert.ErrorIs(t, fault, batch.ErrCorrupt)
}

func FuzzReader(f *testing.F) {
	for seed := range uint64(40) {
		reply, _ := randomLog(seed * 3)
		f.Add(reply.RecordBatches[:min(len(reply.RecordBatches), 1500)])
	}
	f.Fuzz(func(t *testing.T, log []byte) {
		// With their checksums mended, mutations reach the decoders.
		log = bytes.Clone(log)
		for raw, rest, _, _ := batch.Cut(log); raw != nil; raw, rest, _, _ = batch.Cut(rest) {
			if raw[magicAt] >= 2 {
				binary.BigEndian.PutUint32(raw[crcAt:], crc32.Checksum(raw[attributesAt:], castagnoli))
			}
		}
		records, next, _ := readReply(t, kmsg.FetchResponseTopicPartition{RecordBatches: log}, 0, true, 4)
		last := int64(-1)
		for _, r := range records {
			require.Greater(t, r.Offset, last)
			_, whole := r.Headers.Count()
			require.True(t, whole)
			last = r.Offset
		}
		require.Greater(t, next, last)
	})
}

func TestBuffersFitTheirSize(t *testing.T) {
	t.Parallel()
	capacities := map[int]int{}
	for size := 0; size <= largestPooled; size += 1 + size/97 {
		class, capacity := sizeClass(size)
		require.GreaterOrEqual(t, capacity, size)
		require.LessOrEqual(t, capacity, max(smallestBuffer, size+size/4))
		again, _ := sizeClass(capacity)
		require.Equal(t, class, again)
		if known, found := capacities[class]; found {
			require.Equal(t, known, capacity)
		}
		capacities[class] = capacity
	}
}
