package codec

import (
	"bytes"
	"encoding/base64"
	"errors"

	"github.com/go-json-experiment/json/jsontext"
)

// AppendText appends data as a JSON string, or null for nil. Data that is not
// UTF-8 or that holds NUL goes into the string as base64.
func AppendText(dst, data []byte) (out []byte, isBase64 bool) {
	if data == nil {
		return append(dst, "null"...), false
	}
	if bytes.IndexByte(data, 0) < 0 {
		if out, err := jsontext.AppendQuote(dst, data); err == nil {
			return out, false
		}
	}
	return AppendBase64(dst, data), true
}

// AppendBase64 appends a JSON string that holds data in standard base64.
func AppendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// appendUnquoted appends the text of a JSON string, and any other value as written.
func appendUnquoted(dst, value []byte) ([]byte, error) {
	if len(value) == 0 || value[0] != '"' {
		return append(dst, value...), nil
	}
	return jsontext.AppendUnquote(dst, value)
}

// binaryFormat is the bytes codec.
type binaryFormat struct{}

func (binaryFormat) decode(dst, data []byte) ([]byte, error) { return AppendBase64(dst, data), nil }

func (binaryFormat) encode(dst, value []byte) ([]byte, error) {
	text, err := jsontext.AppendUnquote(nil, value)
	if err != nil {
		return nil, errNotBase64
	}
	return appendFromBase64(dst, text)
}

var errNotBase64 = errors.New("expected a string in base64")

// appendFromBase64 takes both alphabets, with or without padding.
func appendFromBase64(dst, text []byte) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if bytes.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	dst, err := encoding.AppendDecode(dst, bytes.TrimRight(text, "=\r\n"))
	if err != nil {
		return nil, errNotBase64
	}
	return dst, nil
}
