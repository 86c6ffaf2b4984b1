package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"kafkapush/testenv"
)

// shape describes a topic's records. Rows with equal shapes share one loaded topic.
type shape struct {
	records     int
	size        int // of a value; under a schema, of the same value as JSON
	partitions  int
	keys        int
	hotKey      bool // every other record has the same key
	headers     int
	ownHeader   bool // the first holds an id that differs in each record; the others never do
	encoding    encoding
	compression string
	kafkaBatch  int // most bytes in one, unless a record is larger
}

// key returns which key record n has.
func (s shape) key(n int) int {
	if s.hotKey && n%2 == 1 {
		return 0
	}
	return n % s.keys
}

func (s shape) partition(n int) int { return s.key(n) % s.partitions }

// order is the value of a record: short fields, as in a real event, which cost
// far more to parse than one long string.
type order struct {
	ID     string  `json:"id" avro:"id"`
	Status string  `json:"status,omitempty" avro:"status"`
	Total  float64 `json:"total,omitempty" avro:"total"`
	Items  []item  `json:"items,omitempty" avro:"items"`
	Note   string  `json:"note,omitempty" avro:"note"`
}

type item struct {
	SKU      string  `json:"sku" avro:"sku"`
	Quantity int32   `json:"quantity" avro:"quantity"`
	Price    float64 `json:"price" avro:"price"`
}

// newOrder returns an order whose JSON has the given size, or comes as close as it can.
func newOrder(random *rand.Rand, size int) order {
	const itemSize, noteSize = len(`{"sku":"S000000","quantity":1,"price":10.01},`), len(`,"note":""`)
	price := func() float64 { return float64(1001+random.IntN(899)*10) / 100 }
	o := order{ID: blankMark}
	if size < 100 {
		return o
	}
	o.Status, o.Total = "paid", price()
	for range (size - 75) / itemSize {
		o.Items = append(o.Items, item{fmt.Sprintf("S%06d", random.IntN(1e6)), 1 + random.Int32N(9), price()})
	}
	o.Note = strings.Repeat("x", size-len(o.json())-noteSize)
	return o
}

func (o order) json() []byte {
	text, _ := json.Marshal(o) // it holds only strings and finite numbers
	return text
}

// generator makes a shape's records, the same on every run.
type generator struct {
	shape
	values  [][]byte // taken in turn, each with a blank mark
	markAt  int      // negative if the mark is in the key
	headers []kgo.RecordHeader
}

func (s shape) generator(t testenv.T) *generator {
	g := &generator{shape: s}
	random := rand.New(rand.NewPCG(1, 2))
	// Enough different values that none repeats within a Kafka batch, which would flatter compression.
	for range max(4<<20/max(s.size, 200), 8) {
		g.values = append(g.values, s.encode(t, random))
	}
	g.markAt = bytes.Index(g.values[0], []byte(blankMark))
	for i := range s.headers {
		g.headers = append(g.headers, kgo.RecordHeader{Key: fmt.Sprint("header", i), Value: fmt.Appendf(nil, "value-%04d", i)})
	}
	return g
}

func (g *generator) appendValue(dst []byte, n int) []byte {
	start := len(dst)
	dst = append(dst, g.values[n%len(g.values)]...)
	if g.markAt >= 0 {
		putMark(dst[start+g.markAt:], n)
	}
	return dst
}

func (g *generator) appendKey(dst []byte, n int) []byte {
	if g.markAt < 0 {
		dst = append(dst, blankMark...)
		putMark(dst[len(dst)-len(blankMark):], n)
		return dst
	}
	return strconv.AppendInt(append(dst, "customer-"...), int64(g.key(n)), 10)
}

func (g *generator) record(topic string, n int) *kgo.Record {
	r := &kgo.Record{
		Topic: topic, Partition: int32(g.partition(n)),
		Key: g.appendKey(nil, n), Value: g.appendValue(nil, n), Headers: g.headers,
	}
	if g.ownHeader {
		r.Headers = slices.Clone(g.headers)
		r.Headers[0].Value = fmt.Appendf(nil, "id-%07d", n)
	}
	return r
}

var compressions = map[string]kgo.CompressionCodec{
	"":     kgo.NoCompression(),
	"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// backlog returns a topic that holds the trial's records, and loads it on first use.
func (t *trial) backlog() string {
	data := t.data()
	if topic, ok := t.topics[data]; ok {
		return topic
	}
	topic, records := t.cluster.Topic(data.partitions), data.generator(t)
	batchBytes := max(cmp.Or(data.kafkaBatch, 128<<10), data.size+300)
	// Writing in rounds fills each Kafka batch, so that their size does not depend on the machine's speed.
	writer := t.cluster.NewClient(kgo.ManualFlushing(), kgo.MaxBufferedRecords(data.records),
		kgo.ProducerBatchCompression(compressions[data.compression]), kgo.ProducerBatchMaxBytes(int32(batchBytes)))
	defer writer.Close()
	round := 32 << 20 / max(data.size, 200)
	for first := 0; first < data.records; first += round {
		ctx, written := t.cluster.Context(), kgo.AbortingFirstErrPromise(writer)
		for n := first; n < min(first+round, data.records); n++ {
			writer.Produce(ctx, records.record(topic, n), written.Promise())
		}
		require.NoError(t, writer.Flush(ctx))
		require.NoError(t, written.Err())
	}
	t.topics[data] = topic
	return topic
}
