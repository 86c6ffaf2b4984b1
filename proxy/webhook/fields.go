package webhook

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"slices"

	"kafkapush/codec"
	"kafkapush/proxy/record"
)

// appendJSON appends a key or value as the codec has it, or as base64 in a dead
// letter that the codec cannot decode.
func (m *message) appendJSON(dst []byte, with *codec.Codec, data []byte, r *record.Record) (out []byte, isBase64 bool, err error) {
	if mapped := r.Mapped; mapped != nil && mapped.JSON != nil && with == m.Value {
		m.schema = mapped.Schema
		return append(dst, mapped.JSON...), false, nil
	}
	if m.letter != nil && with.Kind() == codec.Text && bytes.HasPrefix(data, []byte("\ufeff")) {
		out, isBase64 = codec.AppendText(dst, data) // auto would drop the byte order mark
		return out, isBase64, nil
	}
	out, as, err := with.AppendJSON(m.ctx, dst, data, m.Topic, &r.Headers)
	m.schema = as.Schema
	if err != nil && m.letter != nil {
		if failure, isCodec := errors.AsType[*codec.Error](err); isCodec && !failure.Outage {
			return codec.AppendBase64(dst, data), true, nil
		}
	}
	return out, as.IsBase64, err
}

// field is a key or value as a one-record format sends it.
type field struct {
	data   []byte           // nil is null
	isJSON bool             // a codec made it
	binary bool             // not to be shown as text, even if it could be
	schema *codec.SchemaRef // nil unless a registry's schema wrote it
}

// decode returns a key or value, in dst if a codec has made it.
func (m *message) decode(dst *[]byte, with *codec.Codec, data []byte, r *record.Record) (field, error) {
	if data == nil || !with.Structured() {
		with.Hint(data)
		return field{data: data, binary: with.Kind() == codec.Binary}, nil
	}
	out, undecodable, err := m.appendJSON((*dst)[:0], with, data, r)
	*dst = out
	if undecodable {
		return field{data: data, binary: true}, nil
	}
	return field{data: out, isJSON: true, schema: m.schema}, err
}

// decodeKey is decode for a header or an attribute, where a string has no quotes.
func (m *message) decodeKey(r *record.Record) (field, error) {
	key, err := m.decode(&m.key, m.Key, r.Key, r)
	if err == nil && key.isJSON && jsontext.Value(key.data).Kind() == '"' {
		// An error is for space around the string, which then stays as it is.
		if text, err := jsontext.AppendUnquote(m.key, key.data); err == nil {
			m.key, key.data = text, text[len(m.key):]
		}
	}
	return key, err
}

func (m *message) decodeValue(r *record.Record) (field, error) {
	if !isTransformed(r) {
		return m.decode(&m.value, m.Value, r.Value, r)
	}
	// As on /produce, a string is its text and null is a tombstone.
	value := field{schema: r.Mapped.Schema}
	switch result := jsontext.Value(r.Mapped.JSON); result.Kind() {
	case 'n':
	case '"':
		m.value, _ = jsontext.AppendUnquote(slices.Grow(m.value[:0], len(result)), result)
		value.data = m.value
	default:
		value.data, value.isJSON = result, true
	}
	return value, nil
}

func isTransformed(r *record.Record) bool { return r.Mapped != nil && r.Mapped.Transformed }

// isTombstone reports whether the value that is sent is null.
func isTombstone(r *record.Record) bool {
	if isTransformed(r) {
		return string(r.Mapped.JSON) == "null"
	}
	return r.Value == nil
}
