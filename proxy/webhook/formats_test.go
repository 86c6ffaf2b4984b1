package webhook_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

var allFormats = []string{"batch", "raw", "cloudevents", "cloudevents-batch"}

var sample = record.Record{Offset: 41, Timestamp: sampleTime, Key: []byte("c-7"), Value: []byte(`{"total":12.50}`), Headers: headers("source", "shop")}

// own returns the headers that the format chose.
func (r received) own() http.Header {
	header := r.Header.Clone()
	for _, name := range []string{"Content-Length", "User-Agent", "Idempotency-Key", "X-Kafkapush-Attempt"} {
		delete(header, name)
	}
	return header
}

func TestBatch(t *testing.T) {
	got := newRig(t).deliver(t, sample,
		record.Record{Offset: 42, Timestamp: -1, Key: []byte{0xff}, Value: []byte("a\x00"), Headers: headers("\xfe", "\xfd", "", "").Append("n", nil)},
		record.Record{Offset: math.MaxInt64, Timestamp: sampleTime * 1e6},
	)
	assert.Equal(t, http.Header{"Content-Type": {"application/json"}, "X-Topic": {"orders"}, "X-Kafka-Partition": {"3"}}, got.own())
	assert.Equal(t, `{"records":[`+
		`{"topic":"orders","partition":3,"offset":41,"timestamp":"2027-01-02T10:00:00.120Z","key":"c-7","headers":[{"key":"source","value":"shop"}],"value":{"total":12.50}},`+
		`{"topic":"orders","partition":3,"offset":42,"timestamp":"1969-12-31T23:59:59.999Z","key_base64":"/w==",`+
		`"headers":[{"key_base64":"/g==","value_base64":"/Q=="},{"key":"","value":""},{"key":"n","value":null}],"value_base64":"YQA="},`+
		`{"topic":"orders","partition":3,"offset":9223372036854775807,"timestamp":null,"timestamp_ms":1798884000120000000,"key":null,"headers":[],"value":null}]}`, got.body)
}

func TestARecordIsWrittenTheSameWhateverItsNeighbours(t *testing.T) {
	random, r := rand.New(rand.NewPCG(1, 2)), newRig(t)
	choices := []record.Headers{nil, headers("a", "1"), headers("a", "2"), headers("a", "1", "\xfe", "\xfd")}
	texts := [][]byte{nil, []byte("{}"), {0xff}}
	for range 20 {
		var records []record.Record
		var alone []string
		for offset := range int64(12) {
			one := record.Record{
				Offset: offset, Timestamp: sampleTime + random.Int64N(2000), Headers: choices[random.IntN(len(choices))],
				Key: texts[random.IntN(len(texts))], Value: texts[random.IntN(len(texts))],
			}
			records = append(records, one)
			alone = append(alone, strings.TrimSuffix(strings.TrimPrefix(r.deliver(t, one).body, `{"records":[`), "]}"))
		}
		require.Equal(t, `{"records":[`+strings.Join(alone, ",")+"]}", r.deliver(t, records...).body)
	}
}

func TestBatchesStopAtTheSizeLimit(t *testing.T) {
	for _, format := range []string{"batch", "cloudevents-batch"} {
		records := valued("a", "b", "c")
		two := len(newRig(t, "WEBHOOK_FORMAT="+format).deliver(t, records[:2]...).body)
		for limit, want := range map[int]int{two: 2, two + 1: 2, two - 1: 1, 1: 1, 2 * two: 3} {
			r := newRig(t, "WEBHOOK_FORMAT="+format, "BATCH_MAX_BYTES="+strconv.Itoa(limit))
			assert.Equal(t, want, r.Send(t.Context(), requestFor(records...)).Sent, "%s within %d", format, limit)
			body := r.take(t).body
			assert.True(t, json.Valid([]byte(body)), body)
			assert.Equal(t, want, strings.Count(body, `offset":`))
		}
	}
}

func TestUndecodableRecordIsRejectedAloneWithNoRequest(t *testing.T) {
	for _, format := range allFormats {
		r := newRig(t, "WEBHOOK_FORMAT="+format, "VALUE_CODEC=json", "KEY_CODEC=int")
		records := valued("1", `{"a":`, "3", "4")
		records[3].Key = []byte("not 4 bytes")
		for _, good := range []int{0, 2} {
			assert.Equal(t, 1, r.Send(t.Context(), requestFor(records[good:]...)).Sent, format)
			assert.True(t, json.Valid([]byte(r.take(t).body)), format)

			reply := r.Send(t.Context(), requestFor(records[good+1:]...))
			assert.Equal(t, delivery.Reply{Class: delivery.Rejected, Local: true, Sent: 1, Cause: reply.Cause, Detail: reply.Detail}, reply, format)
			assert.Contains(t, reply.Cause, "cannot be decoded")
			assert.Empty(t, r.requests)
		}
	}
}

func TestRaw(t *testing.T) {
	common := http.Header{
		"Content-Type": {"text/plain"}, "X-Topic": {"orders"}, "X-Kafka-Partition": {"3"}, "X-Kafka-Offset": {"0"}, "X-Kafkapush-Timestamp": {"0"},
	}
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	value := []byte("v")
	for name, c := range map[string]struct {
		env    string
		record record.Record
		want   http.Header
		body   string
	}{
		"usual": {"", record.Record{Key: []byte("a b%"), Value: []byte{0, 0xff}, Headers: headers("a-b", "1", "source", "shop")},
			http.Header{"X-Kafka-Key": {"a b%"}, "X-Kafka-A-B": {"1"}, "X-Kafka-Source": {"shop"}}, "\x00\xff"},
		"null":  {"", record.Record{}, http.Header{"X-Kafkapush-Tombstone": {"true"}}, ""},
		"empty": {"", record.Record{Key: []byte{}, Value: []byte{}}, http.Header{"X-Kafka-Key": {""}}, ""},
		"not plain": {"", record.Record{Key: []byte("é"), Value: value, Headers: headers("a", "x\r\nEvil: 1", "b", " x")}, http.Header{
			"X-Kafka-Key": {"w6k="}, "X-Kafka-Key-Enc": {"b64"}, "X-Kafka-A": {"eA0KRXZpbDogMQ=="}, "X-Kafka-A-Enc": {"b64"}, "X-Kafka-B": {"IHg="}, "X-Kafka-B-Enc": {"b64"},
		}, "v"},
		"repeats": {"", record.Record{Value: value, Headers: headers("hop", "1", "hop", "2", "Hop", "3").Append("n", nil).Append("e", []byte{})},
			http.Header{"X-Kafka-Hop": {"1", "2", "3"}, "X-Kafka-E": {""}, "X-Kafkapush-Headers": {"hop=1&hop=2&Hop=3&n&e="}}, "v"},
		"clashes": {"", record.Record{Value: value, Headers: headers("OFFSET", "9", "key", "k", "key_enc", "b64", "a b", "&", "partition", "1")},
			http.Header{"X-Kafkapush-Headers": {"OFFSET=9&key=k&key_enc=b64&a%20b=%26&partition=1"}}, "v"},
		"traced": {"", record.Record{Value: value, Headers: headers("traceparent", parent, "tracestate", "a=1")},
			http.Header{"Traceparent": {parent}, "Tracestate": {"a=1"}, "X-Kafka-Traceparent": {parent}, "X-Kafka-Tracestate": {"a=1"}}, "v"},
		"own type":   {"WEBHOOK_CONTENT_TYPE=a/b", record.Record{Value: value, Headers: headers("content-type", "c/d")}, http.Header{"Content-Type": {"a/b"}, "X-Kafka-Content-Type": {"c/d"}}, "v"},
		"number key": {"KEY_CODEC=int", record.Record{Key: []byte{0, 0, 1, 0}, Value: value}, http.Header{"X-Kafka-Key": {"256"}}, "v"},
		"string key": {"KEY_CODEC=json", record.Record{Key: []byte(`"a\"b"`), Value: value}, http.Header{"X-Kafka-Key": {`a"b`}}, "v"},
		"bytes key":  {"KEY_CODEC=bytes", record.Record{Key: []byte("k"), Value: value}, http.Header{"X-Kafka-Key": {"aw=="}, "X-Kafka-Key-Enc": {"b64"}}, "v"},
		"bytes":      {"VALUE_CODEC=bytes", record.Record{Value: value}, http.Header{}, "v"},
		"number":     {"VALUE_CODEC=int", record.Record{Value: []byte{0, 0, 1, 0}}, http.Header{}, "256"},
	} {
		got, want := newRig(t, "WEBHOOK_FORMAT=raw", c.env).deliver(t, c.record), common.Clone()
		maps.Copy(want, c.want)
		assert.Equal(t, want, got.own(), name)
		assert.Equal(t, c.body, got.body, name)
	}
}

// readRaw is a handler that recovers the whole record, as docs/formats.md says to.
func readRaw(t *testing.T, got received) (r record.Record) {
	if got.Header.Get("X-Kafkapush-Envelope") != "" {
		return readBatch(t, got)
	}
	decoded := func(name string) []byte {
		if got.Header.Get(name+"-Enc") != "b64" {
			return append([]byte{}, got.Header.Get(name)...)
		}
		data, err := base64.StdEncoding.DecodeString(got.Header.Get(name))
		require.NoError(t, err)
		return data
	}
	require.Len(t, got.Header["X-Kafka-Offset"], 1)
	r.Offset, _ = strconv.ParseInt(got.Header.Get("X-Kafka-Offset"), 10, 64)
	r.Timestamp, _ = strconv.ParseInt(got.Header.Get("X-Kafkapush-Timestamp"), 10, 64)
	if got.Header["X-Kafka-Key"] != nil {
		r.Key = decoded("X-Kafka-Key")
	}
	if got.Header.Get("X-Kafkapush-Tombstone") == "" {
		r.Value = append([]byte{}, got.body...)
	}
	if list := got.Header["X-Kafkapush-Headers"]; list != nil {
		for item := range strings.SplitSeq(list[0], "&") {
			name, text, hasValue := strings.Cut(item, "=")
			name, _ = url.QueryUnescape(name)
			text, _ = url.QueryUnescape(text)
			var value []byte
			if hasValue {
				value = append([]byte{}, text...)
			}
			r.Headers = r.Headers.Append(name, value)
		}
		return r
	}
	var names []string
	for name := range got.Header {
		if name, found := strings.CutPrefix(strings.ToLower(name), "x-kafka-"); found &&
			!strings.HasSuffix(name, "-enc") && !slices.Contains([]string{"key", "offset", "partition"}, name) {
			names = append(names, name)
		}
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		r.Headers = r.Headers.Append(name, decoded("X-Kafka-"+name))
	}
	return r
}

// readBatch recovers the first record of a batch.
func readBatch(t *testing.T, got received) (r record.Record) {
	type pair struct {
		Key, Value  json.RawMessage
		KeyBase64   []byte `json:"key_base64"`
		ValueBase64 []byte `json:"value_base64"`
	}
	var batch struct {
		Records []struct {
			pair
			Offset      int64
			Timestamp   *time.Time
			TimestampMS int64 `json:"timestamp_ms"`
			Headers     []pair
		}
	}
	require.NoError(t, json.Unmarshal([]byte(got.body), &batch))
	field := func(text json.RawMessage, binary []byte) []byte {
		var s string
		switch {
		case text == nil || string(text) == "null":
			return binary
		case json.Unmarshal(text, &s) == nil:
			return append([]byte{}, s...)
		}
		return text
	}
	first := batch.Records[0]
	r = record.Record{Offset: first.Offset, Timestamp: first.TimestampMS, Key: field(first.Key, first.KeyBase64), Value: field(first.Value, first.ValueBase64)}
	if first.Timestamp != nil {
		r.Timestamp = first.Timestamp.UnixMilli()
	}
	for _, header := range first.Headers {
		r.Headers = r.Headers.Append(string(field(header.Key, header.KeyBase64)), field(header.Value, header.ValueBase64))
	}
	return r
}

// Whatever a record holds, every format gets it through a real server, adds no
// header that is not ours, and keeps what it promises to.
func FuzzRecordGetsThrough(f *testing.F) {
	for _, name := range []string{"", "a", "Key", "key-enc", "a-enc", "enc", "offset", "a b", "a\r\nEvil", "é", "content-type", "traceparent", "ce_specversion"} {
		for _, value := range []string{"", "b64", " 1.0", "x\r\nEvil: 1", "\xff", "text/plain; a", "application/cloudevents+json"} {
			f.Add([]byte(value), name, []byte(value), "a", []byte("\x00"), []byte(value), int64(sampleTime), byte(len(name)*len(value)))
		}
	}
	f.Add([]byte("k"), "content-type", []byte("application/cloudevents+json"), "b", []byte("c"),
		[]byte(`{"specversion":"1.0","id":"1","source":"/s","type":"t","time":"2027-01-02T10:00:00Z","n":1,"data":{"a":1}}`), int64(math.MinInt64), byte(0))
	rigs := map[string]rig{}
	for _, format := range allFormats {
		rigs[format] = newRig(f, "WEBHOOK_FORMAT="+format)
	}
	f.Fuzz(func(t *testing.T, key []byte, name1 string, value1 []byte, name2 string, value2, value []byte, timestamp int64, nulls byte) {
		orNull := func(data []byte, bit byte) []byte {
			if nulls&bit != 0 {
				return nil
			}
			return append([]byte{}, data...)
		}
		r := record.Record{Offset: 41, Timestamp: timestamp, Key: orNull(key, 1), Value: orNull(value, 2), Headers: record.Headers{}.Append(name1, orNull(value1, 4))}
		if nulls&8 == 0 {
			r.Headers = r.Headers.Append(name2, orNull(value2, 16))
		}
		got := map[string]received{}
		for format, rig := range rigs {
			got[format] = rig.deliver(t, r)
			for name := range got[format].own() {
				require.Regexp(t, `^(X-Kafka-.+|X-Kafkapush-(Timestamp|Tombstone|Headers|Envelope)|X-Topic|Ce-[A-Za-z0-9]+|Content-Type|Traceparent|Tracestate)$`, name)
			}
		}
		require.Equal(t, r, readRaw(t, got["raw"]))

		fromBatch := readBatch(t, got["batch"])
		if json.Valid(r.Value) { // space around an embedded value is the envelope's
			fromBatch.Value, r.Value = bytes.TrimSpace(fromBatch.Value), bytes.TrimSpace(r.Value)
		}
		require.Equal(t, r, fromBatch)

		event, err := cehttp.NewEventFromHTTPRequest(got["cloudevents"].Request)
		require.NoError(t, err)
		require.NoError(t, event.Validate())
		events, err := cehttp.NewEventsFromHTTPRequest(got["cloudevents-batch"].Request)
		require.NoError(t, err, got["cloudevents-batch"].body)
		require.NoError(t, events[0].Validate())
	})
}

func TestLargeKeysAndHeadersGetThrough(t *testing.T) {
	large := func(size, lines int) record.Record {
		r := sample
		r.Key = bytes.Repeat([]byte("k"), size)
		for i := range lines {
			r.Headers = slices.Clip(r.Headers).Append(fmt.Sprintf("t%06d", i), []byte("v"))
		}
		return r
	}
	for _, c := range []struct {
		name        string
		record      record.Record
		serverTakes int
		inBody      bool
	}{
		{"a roomy server", large(20_000, 0), 1 << 20, false},
		{"a strict server", large(20_000, 0), 4 << 10, true},
		{"many lines", large(1, 450), 1 << 10, true},
		{"a huge key", large(2<<20, 0), 1 << 20, true},
		{"countless lines", large(1, 2000), 1 << 20, true},
	} {
		var r receiver
		server := httptest.NewUnstartedServer(&r)
		server.Config.MaxHeaderBytes = c.serverTakes
		server.Start()
		t.Cleanup(server.Close)

		got := rig{newClient(t, options(t, server.URL, "WEBHOOK_FORMAT=raw")), &r}.deliver(t, c.record)
		assert.Equal(t, c.inBody, got.Header.Get("X-Kafkapush-Envelope") == "batch", c.name)
		assert.True(t, assert.ObjectsAreEqual(c.record, readRaw(t, got)), c.name)

		got = rig{newClient(t, options(t, server.URL, "WEBHOOK_FORMAT=cloudevents")), &r}.deliver(t, c.record)
		assert.Equal(t, c.inBody, got.Header.Get("Content-Type") == "application/cloudevents+json", c.name)
		event, err := cehttp.NewEventFromHTTPRequest(got.Request)
		require.NoError(t, err)
		count, _ := c.record.Headers.Count()
		assert.Len(t, event.Extensions(), count+4, c.name)
		assert.Len(t, event.Extensions()["key"], len(c.record.Key), c.name)
		assert.Equal(t, sample.Value, event.Data(), c.name)
	}
}

func TestOrdinaryRecordIsNeverResentInAnotherForm(t *testing.T) {
	var r receiver
	url := serve(t, func(w http.ResponseWriter, request *http.Request) {
		r.ServeHTTP(w, request)
		w.WriteHeader(http.StatusBadRequest)
	})
	assert.Equal(t, delivery.Rejected, newClient(t, options(t, url, "WEBHOOK_FORMAT=raw")).Send(t.Context(), requestFor(sample)).Class)
	assert.Equal(t, string(sample.Value), r.take(t).body)
}
