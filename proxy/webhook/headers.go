package webhook

import (
	"bytes"
	"net/http"
	"strconv"

	"kafkapush/proxy/cloudevent"
	"kafkapush/proxy/record"
)

// Common servers take 8 KiB of headers and 100 lines, of which a login and
// proxies need a share. Past the hard limits, it is not worth asking.
const (
	safeHeaderBytes = 4 << 10
	safeHeaderLines = 40
	maxHeaderBytes  = 64 << 10
	maxHeaderLines  = 500
)

// headerList gathers a request's headers in one buffer, so that all of their
// text costs one allocation. Names are canonical and values are fit for HTTP.
type headerList struct {
	text   []byte
	lines  []headerLine
	values []string
	header http.Header
}

// headerLine holds where in text a name and its value start. The value ends where the next name starts.
type headerLine struct{ name, value int }

func (h *headerList) reset() { h.text, h.lines = h.text[:0], h.lines[:0] }

func (h *headerList) footprint() int { return cap(h.text) + 16*cap(h.lines) }

// begin starts a header whose value the caller then appends to text.
func (h *headerList) begin(name string) {
	h.lines = append(h.lines, headerLine{len(h.text), len(h.text) + len(name)})
	h.text = append(h.text, name...)
}

// beginNamed is begin for a name with a token from a record in it. The prefix ends in a dash.
func (h *headerList) beginNamed(prefix string, token []byte, suffix string) {
	h.begin(prefix)
	previous := byte('-')
	for _, c := range token {
		if c = lower(c); previous == '-' && 'a' <= c && c <= 'z' {
			c -= 'a' - 'A'
		}
		h.text, previous = append(h.text, c), c
	}
	h.text = append(h.text, suffix...)
	h.lines[len(h.lines)-1].value = len(h.text)
}

func (h *headerList) add(name, value string) {
	h.begin(name)
	h.text = append(h.text, value...)
}

func (h *headerList) addBytes(name string, value []byte) {
	h.begin(name)
	h.text = append(h.text, value...)
}

func (h *headerList) addInt(name string, value int64) {
	h.begin(name)
	h.text = strconv.AppendInt(h.text, value, 10)
}

// addPosition names the partition that the records come from.
func (h *headerList) addPosition(tp record.TopicPartition) {
	h.add("X-Topic", tp.Topic)
	h.addInt("X-Kafka-Partition", int64(tp.Partition))
}

// addRecordMarks adds what both one-record formats say beside their own form:
// the record's trace context, and whether the value is null.
func (h *headerList) addRecordMarks(r *record.Record, tombstone bool) {
	const maxTrace = 512 // the least that W3C Trace Context asks to be passed on
	var parent, state []byte
	for name, value := range r.Headers.All() {
		switch {
		case len(value) > maxTrace:
		case isNamed(name, "traceparent") && cloudevent.IsPlain(value):
			parent = value
		case isNamed(name, "tracestate") && cloudevent.IsPlain(value):
			state = value
		}
	}
	if len(parent) > 0 {
		h.addBytes("Traceparent", parent)
		if len(state) > 0 {
			h.addBytes("Tracestate", state)
		}
	}
	if tombstone {
		h.add("X-Kafkapush-Tombstone", "true")
	}
}

// large reports whether some server may refuse this much.
func (h *headerList) large() bool {
	return len(h.text) > safeHeaderBytes || len(h.lines) > safeHeaderLines
}

// hopeless reports whether most servers would.
func (h *headerList) hopeless() bool {
	return len(h.text) > maxHeaderBytes || len(h.lines) > maxHeaderLines
}

// build returns the headers in a map that the next build reuses. The strings
// are new each time, since HTTP/2 keeps them in its compression table.
func (h *headerList) build() http.Header {
	if h.header == nil {
		h.header = http.Header{}
	}
	clear(h.header)
	h.values = h.values[:0]
	text := string(h.text)
	for i, line := range h.lines {
		end := len(text)
		if i+1 < len(h.lines) {
			end = h.lines[i+1].name
		}
		name := text[line.name:line.value]
		h.values = append(h.values, text[line.value:end])
		if earlier, repeated := h.header[name]; repeated {
			h.header[name] = append(earlier, h.values[i])
		} else {
			h.header[name] = h.values[i : i+1 : i+1]
		}
	}
	return h.header
}

// isNamed reports whether a record's header has this name, in any letter case.
func isNamed(name []byte, want string) bool {
	return len(name) == len(want) && bytes.EqualFold(name, []byte(want))
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}
