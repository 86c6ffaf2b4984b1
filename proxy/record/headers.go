package record

import (
	"encoding/binary"
	"iter"
)

// Headers is a record's headers as Kafka stores them, less the leading count.
// That form costs no allocation, and keeps order, repeats and null values.
type Headers []byte

// Append adds a header. A nil value is null.
func (h Headers) Append(key string, value []byte) Headers {
	h = binary.AppendVarint(h, int64(len(key)))
	return AppendField(append(h, key...), value)
}

// All yields each header's key and value, in order.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for at := 0; at < len(h); {
			var key, value []byte
			key, at = Field(h, at)
			value, at = Field(h, at)
			if !yield(key, value) {
				return
			}
		}
	}
}

// Last returns the value of the last header with exactly this key.
func (h Headers) Last(key string) (value []byte, found bool) {
	for k, v := range h.All() {
		if string(k) == key {
			value, found = v, true
		}
	}
	return value, found
}

// Without returns the headers whose key does not match; h itself if that is all of them.
func (h Headers) Without(matches func(key []byte) bool) Headers {
	for key := range h.All() {
		if !matches(key) {
			continue
		}
		var kept Headers
		for key, value := range h.All() {
			if !matches(key) {
				kept = kept.Append(string(key), value)
			}
		}
		return kept
	}
	return h
}

// Count returns the number of headers, and whether all of them are whole.
func (h Headers) Count() (n int, whole bool) {
	at := 0
	for ; at < len(h); n++ {
		var key []byte
		if key, at = Field(h, at); key == nil {
			return n, false
		}
		_, at = Field(h, at)
	}
	return n, at == len(h)
}
