package webhook

import (
	"bytes"
	"encoding/base64"
	"slices"

	"golang.org/x/net/http/httpguts"

	"kafkapush/codec"
	"kafkapush/proxy/cloudevent"
	"kafkapush/proxy/record"
)

const (
	maxRawName = 128
	// envelopeType is not application/json, so that a handler which knows nothing
	// of it is less likely to take the envelope for a value.
	envelopeType = "application/vnd.kafkapush.batch+json"
)

func (c *call) encodeRaw() (int, error) {
	r := &c.Records[0]
	count, _ := r.Headers.Count()
	if c.inBody || count > maxHeaderLines || len(r.Key)+len(r.Headers) > maxHeaderBytes {
		return c.encodeEnvelope(r)
	}
	key, err := c.decodeKey(r)
	if err != nil {
		return 0, err
	}
	value, err := c.decodeValue(r)
	if err != nil {
		return 0, err
	}

	contentType := "text/plain"
	if c.client.webhook.ContentType != "" {
		contentType = c.client.webhook.ContentType
	} else if value.isJSON && c.client.opts.Value.Kind() == codec.Schema {
		contentType = "application/json"
	}
	c.addRawBasics(r, contentType)
	if key.data != nil {
		encoded := key.binary || !cloudevent.IsPlain(key.data)
		c.headers.begin(record.RawKey)
		c.headers.appendRaw(key.data, encoded)
		if encoded {
			c.headers.add(record.RawKey+record.EncodedSuffix, record.EncodedBase64)
		}
	}
	c.addRawHeaders(r.Headers)
	if c.headers.hopeless() {
		return c.encodeEnvelope(r)
	}
	c.body = append(c.body, value.data...)
	return 1, nil
}

// encodeEnvelope sends a record whose key and headers do not fit in HTTP headers as a batch of one.
func (c *call) encodeEnvelope(r *record.Record) (int, error) {
	c.moveToBody()
	c.addRawBasics(r, envelopeType)
	c.headers.add("X-Kafkapush-Envelope", "batch")
	return c.writeBatch(c.Records[:1])
}

func (c *call) moveToBody() {
	c.inBody, c.recordChoseType = true, true
	c.headers.reset()
	c.client.warnInBody.Do(func() {
		c.client.opts.Log.Warn("a record's key and headers are too large for HTTP headers, so such records go whole in a JSON body",
			"topic", c.Topic, "partition", c.Partition, "offset", c.Records[0].Offset,
			"fix", "let the handler read such a body, as docs/formats.md describes, or raise its server's limit on headers")
	})
}

func (c *call) addRawBasics(r *record.Record, contentType string) {
	c.headers.add("Content-Type", contentType)
	c.headers.addPosition(c.TopicPartition)
	c.headers.addInt("X-Kafka-Offset", r.Offset)
	c.headers.addInt("X-Kafkapush-Timestamp", r.Timestamp)
	c.headers.addRecordMarks(r, r.Value == nil)
}

// addRawHeaders adds X-Kafka-<Name> for each header that can have one. HTTP keeps
// neither letter case nor order, and proxies join repeats and drop empty values
// and odd names. Where any of that would matter, the whole list is added too.
func (c *call) addRawHeaders(headers record.Headers) {
	// One flag covers all values of a name, so one that needs base64 decides for all.
	c.names = c.names[:0]
	isEncoded := func(name []byte) bool {
		return slices.ContainsFunc(c.names, func(other []byte) bool { return bytes.EqualFold(name, other) })
	}
	for name, value := range headers.All() {
		if !cloudevent.IsPlain(value) && isRawName(name) && !isEncoded(name) {
			c.names = append(c.names, name)
			c.headers.beginNamed(record.RawPrefix, name, record.EncodedSuffix)
			c.headers.text = append(c.headers.text, record.EncodedBase64...)
		}
	}

	exact := true
	var previous []byte
	for name, value := range headers.All() {
		sendable := value != nil && isRawName(name)
		if sendable {
			c.headers.beginNamed(record.RawPrefix, name, "")
			c.headers.appendRaw(value, isEncoded(name))
		}
		exact = exact && sendable && len(value) > 0 && bytes.Compare(previous, name) < 0 &&
			!slices.ContainsFunc(name, func(c byte) bool { return !cloudevent.IsNameByte(c) && c != '-' })
		previous = name
	}
	if !exact {
		c.headers.addHeaderQuery(headers)
	}
}

// addHeaderQuery lists a record's headers as a URL's query does. A null value has no equals sign.
func (h *headerList) addHeaderQuery(headers record.Headers) {
	unreserved := func(c byte) bool { return cloudevent.IsNameByte(lower(c)) || c == '-' || c == '.' || c == '_' }
	h.begin("X-Kafkapush-Headers")
	separator := ""
	for name, value := range headers.All() {
		h.text = cloudevent.AppendPercent(append(h.text, separator...), name, unreserved)
		if value != nil {
			h.text = cloudevent.AppendPercent(append(h.text, '='), value, unreserved)
		}
		separator = "&"
	}
}

func (h *headerList) appendRaw(value []byte, encoded bool) {
	if encoded {
		h.text = base64.StdEncoding.AppendEncode(h.text, value)
	} else {
		h.text = append(h.text, value...)
	}
}

// isRawName reports whether X-Kafka-<name> is a valid name and cannot be taken
// for one of ours, even by a server that reads all punctuation as a dash.
func isRawName(name []byte) bool {
	if len(name) == 0 || len(name) > maxRawName || slices.ContainsFunc(name, func(c byte) bool { return !httpguts.IsTokenRune(rune(c)) }) {
		return false
	}
	if dash := len(name) - len(record.EncodedSuffix); dash >= 0 && isNamed(name[dash+1:], "enc") && !cloudevent.IsNameByte(lower(name[dash])) {
		return false
	}
	return !isNamed(name, "key") && !isNamed(name, "partition") && !isNamed(name, "offset")
}
