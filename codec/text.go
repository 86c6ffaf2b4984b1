package codec

import (
	"bytes"
	"encoding/base64"
	"errors"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
	segmentjson "github.com/segmentio/encoding/json"
)

// AppendText appends data as a JSON string, or null for nil. Data that is not
// UTF-8 or that holds NUL goes into the string as base64.
func AppendText(dst, data []byte) (out []byte, isBase64 bool) {
	if data == nil {
		return append(dst, "null"...), false
	}
	if isShortAndPlain(data) {
		return append(append(append(dst, '"'), data...), '"'), false
	}
	if bytes.IndexByte(data, 0) >= 0 || !utf8.Valid(data) {
		return AppendBase64(dst, data), true
	}
	return appendEscaped(dst, data), false
}

var errNotUTF8 = errors.New("a string is not UTF-8")

// appendString appends a string of a schema, where there is no way to flag base64.
func appendString(dst, text []byte) ([]byte, error) {
	if isShortAndPlain(text) {
		return append(append(append(dst, '"'), text...), '"'), nil
	}
	if !utf8.Valid(text) {
		return nil, errNotUTF8
	}
	return appendEscaped(dst, text), nil
}

// isShortAndPlain spares the usual key or header three passes that pay off only on longer text.
func isShortAndPlain(text []byte) bool {
	if len(text) > 24 {
		return false
	}
	for _, c := range text {
		if c-' ' > '~'-' ' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

func appendEscaped(dst, text []byte) []byte {
	// The library does not keep the string, so it need not be a copy.
	return segmentjson.AppendEscape(dst, unsafe.String(unsafe.SliceData(text), len(text)), 0)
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
	if inner, ok := plainContents(value); ok && segmentjson.Valid(value) && utf8.Valid(inner) {
		return append(dst, inner...), nil
	}
	return jsontext.AppendUnquote(dst, value)
}

// plainContents returns what is between the quotes of a string that has no escapes.
func plainContents(value []byte) ([]byte, bool) {
	if len(value) < 2 || value[0] != '"' || value[len(value)-1] != '"' || bytes.IndexByte(value, '\\') >= 0 {
		return nil, false
	}
	return value[1 : len(value)-1], true
}

// binaryFormat is the bytes codec.
type binaryFormat struct{}

func (binaryFormat) decode(dst, data []byte) ([]byte, error) { return AppendBase64(dst, data), nil }

func (binaryFormat) encode(dst, value []byte) ([]byte, error) {
	text, ok := plainContents(value)
	if !ok {
		var err error
		if text, err = jsontext.AppendUnquote(nil, value); err != nil {
			return nil, errNotBase64
		}
	}
	return appendFromBase64(dst, text)
}

var errNotBase64 = errors.New("expected a string in base64")

// appendFromBase64 takes both alphabets, with or without padding.
func appendFromBase64(dst, text []byte) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if bytes.IndexByte(text, '-') >= 0 || bytes.IndexByte(text, '_') >= 0 {
		encoding = base64.RawURLEncoding
	}
	dst, err := encoding.AppendDecode(dst, bytes.TrimRight(text, "=\r\n"))
	if err != nil {
		return nil, errNotBase64
	}
	return dst, nil
}
