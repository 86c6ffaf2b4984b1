package codec

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"sync"
	"unicode/utf8"

	gojson "github.com/goccy/go-json"
)

const jsonSpace = " \t\r\n"

// maxDepth bounds the nesting of JSON. With an envelope around it, it stays
// under what PHP (512), Python and Jackson (1,000) parse.
const maxDepth = 500

// maxCopied keeps a copy of an outsize value out of go-json's pool.
const maxCopied = 1 << 20

var (
	errTooDeep = fmt.Errorf("nested more than %d levels deep", maxDepth)
	errNotJSON = errors.New("not valid JSON")
)

// isDocument reports whether data is a JSON object or array that is safe to embed.
func isDocument(data []byte) bool {
	kind := jsontext.Value(data).Kind()
	return (kind == '{' || kind == '[') && IsJSON(data)
}

// IsJSON reports whether data is one JSON value that is safe to embed.
func IsJSON(data []byte) bool { return checkJSON(data) == nil }

var scanners = sync.Pool{New: func() any { return new(Scanner) }}

func readJSON(data []byte, options ...jsontext.Options) *Scanner {
	s := scanners.Get().(*Scanner)
	s.Start(data, options...)
	return s
}

func (s *Scanner) release() {
	s.Start(nil)
	scanners.Put(s)
}

// checkJSON accepts what encoding/json does, if it is UTF-8 and within maxDepth.
func checkJSON(data []byte) error {
	// go-json checks over twice as fast as tokens are read, but on a copy, and it cannot tell the depth. Few brackets bound that.
	if len(data) <= 2*maxDepth || len(data) <= maxCopied && bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= maxDepth {
		if !gojson.Valid(data) || !utf8.Valid(data) {
			return errNotJSON
		}
		return nil
	}
	r := readJSON(data, Lenient...)
	defer r.release()
	_, err := r.ReadToken()
	for ; err == nil && r.StackDepth() > 0; _, err = r.ReadToken() {
		if r.StackDepth() > maxDepth {
			return errTooDeep
		}
	}
	if err != nil || !r.AtEnd() || !utf8.Valid(data) {
		return errNotJSON
	}
	return nil
}

// jsonFormat is the json codec: any JSON value, as written.
type jsonFormat struct{}

func (jsonFormat) decode(dst, data []byte) ([]byte, error) {
	data = TrimByteOrderMark(data)
	if err := checkJSON(data); err != nil {
		return nil, err
	}
	return append(dst, data...), nil
}

func (f jsonFormat) encode(dst, value []byte) ([]byte, error) { return f.decode(dst, value) }

// TrimByteOrderMark removes what some editors and libraries put in front of UTF-8.
func TrimByteOrderMark(text []byte) []byte {
	const mark = "\ufeff"
	if len(text) >= len(mark) && string(text[:len(mark)]) == mark {
		return text[len(mark):]
	}
	return text
}

// jsonLimit is the most JSON that a schema may make of so many bytes. Names come
// from the schema, so honest records grow a good deal; values that take no bytes
// at all would let a few bytes grow without end.
func jsonLimit(size int) int { return min(1<<20+200*size, 32<<20+8*size) }

var errTooLarge = errors.New("its JSON would be out of all proportion to its size")

// closeWith ends a list or object in which every element is followed by a comma.
func closeWith(dst []byte, bracket byte) []byte {
	if last := len(dst) - 1; dst[last] == ',' {
		dst[last] = bracket
		return dst
	}
	return append(dst, bracket)
}

// quoted returns a name from a schema as a JSON string.
func quoted(name string) string {
	text, _ := jsontext.AppendQuote(nil, name) // a schema's parser has checked it
	return string(text)
}
