package codec

import (
	"bytes"
	"errors"

	"github.com/go-json-experiment/json/jsontext"
)

const jsonSpace = " \t\r\n"

// isDocument reports whether data is a JSON object or array that is safe to embed.
func isDocument(data []byte) bool {
	rest := bytes.TrimLeft(data, jsonSpace)
	return len(rest) > 0 && (rest[0] == '{' || rest[0] == '[') && isJSON(rest)
}

func isJSON(data []byte) bool {
	return jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true))
}

// jsonFormat is the json codec: any JSON value, as written.
type jsonFormat struct{}

func (jsonFormat) decode(dst, data []byte) ([]byte, error) {
	if !isJSON(data) {
		return nil, errors.New("not JSON")
	}
	return append(dst, data...), nil
}

func (f jsonFormat) encode(dst, value []byte) ([]byte, error) { return f.decode(dst, value) }
