package webhook

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"kafkapush/codec"
	"kafkapush/proxy/cloudevent"
	"kafkapush/proxy/config"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/httpclient"
	"kafkapush/proxy/record"
)

// A format is a value of WEBHOOK_FORMAT.
type format struct {
	// encode fills in the message's body and the format's own headers. It returns
	// how many leading records they hold, or why the first cannot be sent.
	encode func(*message) (sent int, err error)
	// verdict reads a success whose body can still fail records. It is nil if none can.
	verdict *verdict
}

var formats = map[string]format{
	config.FormatBatch:            {(*message).encodeBatch, &multiStatus},
	config.FormatJSONL:            {encode: (*message).encodeLines},
	config.FormatLambda:           {(*message).encodeLambda, &lambdaResult},
	config.FormatRaw:              {encode: (*message).encodeRaw},
	config.FormatCloudEvents:      {encode: (*message).encodeEvent},
	config.FormatCloudEventsBatch: {encode: (*message).encodeEventBatch},
}

// encoding is what all of a client's messages share.
type encoding struct {
	Options
	format        format
	method        string
	uri           uriTemplate
	events        eventSettings
	lambdaOpening string
	signer        *signer // nil with no secret
	keySalt       string  // sets this client's Idempotency-Keys apart from another's
	warnInBody    sync.Once
	brokenEvents  sync.Map // the topics and reasons that have been logged
}

// job is what one request is for.
type job struct {
	ctx context.Context // for the codecs
	record.TopicPartition
	Records []record.Record
	attempt int
	letter  *delivery.Letter // set for DEAD_LETTER_URL
	trace   record.Trace     // that the request carries
	// inBody makes a one-record format put the key and headers in the body.
	inBody bool
	// recordChoseType is set by a format whose Content-Type depends on the record.
	recordChoseType bool
	headerList      headerList
}

// message turns a job into an HTTP request. The next job reuses its memory.
type message struct {
	*encoding
	job
	httpclient.Request

	scratch    []byte
	key, value []byte           // what the codecs made of one record
	schema     *codec.SchemaRef // of what appendJSON last decoded
	names      [][]byte
	clock      clock
	event      cloudevent.Event
}

// encode returns how many leading records the request holds.
func (m *message) encode() (sent int, err error) {
	if sent, err = m.format.encode(m); err != nil {
		return 0, err
	}
	m.Method = m.method
	if err = m.fillURI(); err != nil {
		return 0, err
	}
	if m.letter != nil {
		m.addLetterHeaders()
	}
	if m.Redrive != "" {
		m.Header.Add("X-Kafkapush-Redrive", "true")
	}
	if m.ReadOutput != nil && m.Config.Webhook.Format == config.FormatCloudEvents {
		m.Header.Add("Prefer", "reply") // how Knative asks for an event in return
	}
	m.Header.AddInt("X-Kafkapush-Attempt", int64(m.attempt))
	id := m.idempotencyKey(sent)
	m.Header.AddBytes("Idempotency-Key", id)
	if m.signer != nil {
		err = m.signer.sign(&m.Header, id, time.Now(), m.Body)
	}
	return sent, err
}

// idempotencyKey returns HASH-PARTITION-FIRST-LAST, in scratch. Two keys can
// only collide if they span the same offsets, so a short hash is enough. The
// timestamps tell a recreated topic's records from the old ones.
func (m *message) idempotencyKey(sent int) []byte {
	input := append(append(m.scratch[:0], m.keySalt...), m.Topic...)
	for i := range m.Records[:sent] {
		input = binary.BigEndian.AppendUint64(input, uint64(m.Records[i].Offset))
		input = binary.BigEndian.AppendUint64(input, uint64(m.Records[i].Timestamp))
	}
	var sum [8]byte
	binary.BigEndian.PutUint64(sum[:], xxhash.Sum64(input))
	m.scratch = hex.AppendEncode(input[:0], sum[:])
	for _, n := range [...]int64{int64(m.Partition), m.Records[0].Offset, m.Records[sent-1].Offset} {
		m.scratch = strconv.AppendInt(append(m.scratch, '-'), n, 10)
	}
	return m.scratch
}

// footprint is the memory that the message holds.
func (m *message) footprint() int {
	return cap(m.Body) + cap(m.scratch) + cap(m.key) + cap(m.value) + m.Footprint() + m.event.Footprint()
}

// reset lets go of the job's records.
func (m *message) reset() {
	m.job, m.Body = job{}, m.Body[:0]
	clear(m.names)
	m.Header.Reset()
}
