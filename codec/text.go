package codec

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"slices"
	"unicode/utf8"
)

// AppendText appends data as a JSON string, or null for nil. Data that is not
// UTF-8 or that holds NUL goes into the string as base64.
func AppendText(dst, data []byte) (out []byte, isBase64 bool) {
	if data == nil {
		return append(dst, "null"...), false
	}
	if isPlain(data) {
		return append(append(append(dst, '"'), data...), '"'), false
	}
	// AppendQuote would find bad UTF-8 too, but only after quoting all of it.
	if bytes.IndexByte(data, 0) >= 0 || !utf8.Valid(data) {
		return AppendBase64(dst, data), true
	}
	out, _ = jsontext.AppendQuote(dst, data)
	return out, false
}

var errNotUTF8 = errors.New("a string is not UTF-8")

// appendString appends a string of a schema, where there is no way to flag base64.
func appendString(dst, text []byte) ([]byte, error) {
	if isPlain(text) {
		return append(append(append(dst, '"'), text...), '"'), nil
	}
	dst, err := jsontext.AppendQuote(dst, text)
	if err != nil {
		return nil, errNotUTF8
	}
	return dst, nil
}

// isPlain reports whether text is ASCII that needs no escape. It takes eight bytes at a time, and the last may overlap.
func isPlain(text []byte) bool {
	switch n := len(text); {
	case n >= 8:
		for i := 0; i < n-8; i += 8 {
			if !arePlain(binary.LittleEndian.Uint64(text[i:])) {
				return false
			}
		}
		return arePlain(binary.LittleEndian.Uint64(text[n-8:]))
	case n >= 4:
		return arePlain(uint64(binary.LittleEndian.Uint32(text))<<32 | uint64(binary.LittleEndian.Uint32(text[n-4:])))
	}
	return !slices.ContainsFunc(text, func(c byte) bool { return !arePlain(uint64(c) * eachByte) })
}

const eachByte = 0x0101010101010101

// arePlain tests eight bytes. The high bit of one ends up set if it is not ASCII, is below a space, or equals " or \.
func arePlain(n uint64) bool {
	return (n|(n-' '*eachByte)|((n^'"'*eachByte)-eachByte)|((n^'\\'*eachByte)-eachByte))&(0x80*eachByte) == 0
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
	if inner, ok := plainContents(value); ok && isPlain(inner) {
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

var (
	errNotBase64              = errors.New("expected a string in base64")
	standardBase64, urlBase64 = base64.RawStdEncoding.Strict(), base64.RawURLEncoding.Strict()
)

// appendFromBase64 takes both alphabets, with or without padding. It refuses stray bits
// in the last character: such text is not base64, and would be read back as another.
func appendFromBase64(dst, text []byte) ([]byte, error) {
	encoding := standardBase64
	if bytes.IndexByte(text, '-') >= 0 || bytes.IndexByte(text, '_') >= 0 {
		encoding = urlBase64
	}
	dst, err := encoding.AppendDecode(dst, bytes.TrimRight(text, "=\r\n"))
	if err != nil {
		return nil, errNotBase64
	}
	return dst, nil
}
