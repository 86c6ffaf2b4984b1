package codec

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/segmentio/asm/cpu"
	segmentjson "github.com/segmentio/encoding/json"
)

const jsonSpace = " \t\r\n"

// maxDepth bounds the nesting of JSON. With an envelope around it, it stays
// under what PHP (512), Python and Jackson (1,000) parse.
const maxDepth = 500

var (
	errTooDeep = fmt.Errorf("nested more than %d levels deep", maxDepth)
	errNotJSON = errors.New("not valid JSON")
)

// The validator's AVX2 scan mixes in SSE instructions, which costs some processors 200 ns
// a call, and it makes one for each string unless the whole value is ASCII. Its plain scan does not.
func init() { cpu.X86 = 0 }

// isDocument reports whether data is a JSON object or array that is safe to embed.
func isDocument(data []byte) bool {
	for _, c := range data {
		if c > ' ' {
			return (c == '{' || c == '[') && IsJSON(data)
		}
	}
	return false
}

// IsJSON reports whether data is one JSON value that is safe to embed.
func IsJSON(data []byte) bool { return checkJSON(data) == nil }

// checkJSON accepts what encoding/json does, if it is UTF-8 and within maxDepth.
// The validator recurses without a limit, so the depth comes first.
func checkJSON(data []byte) error {
	if tooDeep(data) {
		return errTooDeep
	}
	if !segmentjson.Valid(data) || !utf8.Valid(data) {
		return errNotJSON
	}
	return nil
}

// tooDeep is exact for as long as data is valid JSON, which is as far as a validator reads.
func tooDeep(data []byte) bool {
	if len(data) <= 2*maxDepth || bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= maxDepth {
		return false
	}
	depth := 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			if depth++; depth > maxDepth {
				return true
			}
		case '}', ']':
			depth--
		}
	}
	return false
}

// jsonFormat is the json codec: any JSON value, as written.
type jsonFormat struct{}

func (jsonFormat) decode(dst, data []byte) ([]byte, error) {
	data = bytes.TrimPrefix(data, byteOrderMark)
	if err := checkJSON(data); err != nil {
		return nil, err
	}
	return append(dst, data...), nil
}

func (f jsonFormat) encode(dst, value []byte) ([]byte, error) { return f.decode(dst, value) }

var byteOrderMark = []byte("\ufeff")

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

// memberName returns name as the start of an object's member.
func memberName(name string) string {
	return string(segmentjson.AppendEscape(nil, name, 0)) + ":"
}
