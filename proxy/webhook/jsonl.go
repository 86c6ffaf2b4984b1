package webhook

import (
	"bytes"
	"encoding/json/jsontext"
	"strings"

	"kafkapush/codec"
	"kafkapush/proxy/record"
)

var errNotALine = &codec.Error{Cause: "the value is neither JSON nor text, which jsonl needs (VALUE_CODEC=bytes sends every value in base64)"}

func (m *message) encodeLines() (int, error) {
	m.Header.Add("Content-Type", "application/x-ndjson")
	m.addPosition()
	return m.writeList(list{separator: '\n', closing: "\n", overhead: 8}, m.Records, (*message).appendLine)
}

func (m *message) appendLine(dst []byte, r *record.Record) ([]byte, error) {
	out, isBase64, err := m.appendJSON(dst, m.Value, r.Value, r)
	if isBase64 && m.Value.Kind() != codec.Binary {
		// A line has no room to say that a string is base64, but a dead letter has a request of its own.
		if m.letter == nil {
			return dst, errNotALine
		}
		m.Header.Add("X-Kafkapush-Value"+record.EncodedSuffix, record.EncodedBase64)
	}
	if line := jsontext.Value(out[len(dst):]); err == nil && mayHaveWhitespace(line) {
		err = line.Compact()
		out = append(out[:len(dst)], line...)
	}
	return out, err
}

// mayHaveWhitespace reports whether valid JSON may have whitespace outside its
// strings. Most has none, and compacting would cost more than all else in a line.
func mayHaveWhitespace(json []byte) bool {
	if bytes.IndexByte(json, '\n') >= 0 || bytes.IndexByte(json, '\r') >= 0 || bytes.IndexByte(json, '\t') >= 0 {
		return true
	}
	// Between tokens, a space has punctuation on one side, and on the other a token's start or end.
	const punctuation, tokenStart = " {}[],:", ` {}[],:"-0123456789tfn`
	for from := 0; ; {
		i := bytes.IndexByte(json[from:], ' ')
		if i < 0 {
			return false
		}
		i += from
		if i == 0 || i == len(json)-1 || strings.IndexByte(punctuation, json[i+1]) >= 0 ||
			strings.IndexByte(punctuation, json[i-1]) >= 0 && strings.IndexByte(tokenStart, json[i+1]) >= 0 {
			return true
		}
		from = i + 1
	}
}
