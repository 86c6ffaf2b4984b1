package deadletter_test

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"kafkapush/proxy/broker/produce"
	"kafkapush/proxy/deadletter"
	"kafkapush/proxy/deadletter/topic"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

// writer keeps what it is given, and fails it with err.
type writer struct {
	err      error
	messages []produce.Message
}

func (w *writer) write(_ context.Context, messages []produce.Message) {
	messages[0].Err = w.err
	w.messages = append(w.messages, messages...)
}

func writeLetter(t *testing.T, letter delivery.Letter, plain, compressed *writer) error {
	dead := topic.Writer{Name: "dead", Group: "billing", Timeout: time.Minute, Write: plain.write, WriteCompressed: compressed.write}
	return dead.WriteLetter(t.Context(), letter)
}

func stored(t *testing.T, letter delivery.Letter) record.Record {
	var w writer
	require.NoError(t, writeLetter(t, letter, &w, nil))
	require.Len(t, w.messages, 1)
	assert.Equal(t, record.TopicPartition{Topic: "dead", Partition: produce.AnyPartition}, w.messages[0].TopicPartition)
	return w.messages[0].Record
}

var sample = delivery.Letter{
	Topic: "orders", Partition: 3,
	Record: record.Record{
		Offset: 41, Timestamp: 1798884000123, Key: []byte("c-7"), Value: []byte{0xff, 0},
		Headers: record.Headers{}.Append("hop", []byte("1")).Append("n", nil),
	},
	Attempts: 5,
	Reply:    delivery.Reply{Status: 422, Cause: "HTTP 422", Detail: []byte("no such\r\n\x00\xffcustomer: 7")},
}

// Topics hold letters in this form. It must never change.
const golden = "\x06hop\x021" + "\x02n\x01" +
	"\x1ekafkapush-group\x0ebilling" +
	"\x1ekafkapush-topic\x0corders" +
	"\x26kafkapush-partition\x023" +
	"\x20kafkapush-offset\x0441" +
	"\x26kafkapush-timestamp\x1a1798884000123" +
	"\x24kafkapush-attempts\x025" +
	"\x20kafkapush-status\x06422" +
	"\x1ekafkapush-error\x3aHTTP 422: no such customer: 7"

func TestStoredForm(t *testing.T) {
	letter := stored(t, sample)
	assert.Equal(t, golden, string(letter.Headers))
	assert.Equal(t, sample.Record.Key, letter.Key)
	assert.Equal(t, sample.Record.Value, letter.Value)
	assert.WithinDuration(t, time.Now(), time.UnixMilli(letter.Timestamp), time.Minute)

	read, ok := deadletter.Read(record.Record{Key: letter.Key, Value: letter.Value, Headers: record.Headers(golden)})
	require.True(t, ok)
	assert.Equal(t, deadletter.Stored{
		Group: "billing", TopicPartition: sample.TopicPartition, Record: sample.Record,
		Attempts: 5, Status: 422, Error: "HTTP 422: no such customer: 7",
	}, read)
	assert.Equal(t, "HTTP 422", read.Cause())
}

func TestLetterOfALetterReadsBackOneLayer(t *testing.T) {
	outer := sample
	outer.Topic, outer.Record = "dead", stored(t, sample)
	outer.Record.Offset, outer.Record.Timestamp = math.MaxInt64-1, -1

	letter := stored(t, outer)
	letter.Headers = letter.Headers.Append("mirrored-from", []byte("east"))
	read, ok := deadletter.Read(letter)

	require.True(t, ok)
	assert.Equal(t, "dead", read.Topic)
	assert.Equal(t, outer.Record, read.Record)
}

func TestReadRefusesOtherRecords(t *testing.T) {
	for name, headers := range map[string]string{
		"no headers":     "",
		"others only":    "\x06hop\x021",
		"one missing":    strings.Replace(golden, "\x24kafkapush-attempts\x025", "", 1),
		"cut short":      golden[:len(golden)-50],
		"a bad offset":   strings.Replace(golden, "\x0441", "\x04xx", 1),
		"no such offset": strings.Replace(golden, "\x0441", "\x04-1", 1),
		"not our topic":  strings.Replace(golden, "orders", "../../", 1),
	} {
		_, ok := deadletter.Read(record.Record{Headers: record.Headers(headers)})
		assert.False(t, ok, name)
	}
}

func TestBorrowedBufferIsLeftAlone(t *testing.T) {
	buffer := append(slices.Clone(sample.Record.Headers), strings.Repeat("the next record", 100)...)
	before := string(buffer)
	letter := sample
	letter.Record.Headers = buffer[:len(sample.Record.Headers)]
	stored(t, letter)
	assert.Equal(t, before, string(buffer))
}

func TestExcerptIsShortAndWhole(t *testing.T) {
	letter := sample
	letter.Reply.Detail = []byte("x" + strings.Repeat("é", 1<<20))
	problem := deadletter.Facts("g", letter)[7]
	assert.Equal(t, "HTTP 422: x"+strings.Repeat("é", 127), problem)
	assert.True(t, utf8.ValidString(problem))
}

func TestTooLargeIsTriedCompressedWithoutExcerpt(t *testing.T) {
	var compressed writer
	require.NoError(t, writeLetter(t, sample, &writer{err: produce.ErrTooLarge}, &compressed))
	require.Len(t, compressed.messages, 1)
	read, ok := deadletter.Read(compressed.messages[0].Record)
	require.True(t, ok)
	assert.Equal(t, "HTTP 422", read.Error)
	assert.Equal(t, sample.Record, read.Record)
}

func TestErrorNamesSettingCauseAndFix(t *testing.T) {
	keyless := sample
	keyless.Record.Key = nil
	for cause, fix := range map[error]string{
		produce.ErrNoTopic: "create it", produce.ErrTooLarge: "max.message.bytes", produce.ErrInvalid: "cleanup.policy", produce.ErrUnknownOutcome: "may be stored",
	} {
		err := writeLetter(t, keyless, &writer{err: cause}, &writer{err: cause})
		assert.ErrorIs(t, err, cause)
		assert.ErrorContains(t, err, "DEAD_LETTER_TOPIC dead")
		assert.ErrorContains(t, err, fix)
	}
}
