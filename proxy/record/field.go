package record

import (
	"encoding/binary"
	"math"
)

// Damaged is the index that Field and Varint give for what cannot be read. Reading
// on from there gives it again, so checking the last read of a series checks them all.
const Damaged = math.MaxInt

// AppendField appends a key or value as Kafka stores it: a length, -1 for nil, and the bytes.
func AppendField(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

// Field returns what AppendField wrote at an index, and the index after it.
func Field(src []byte, at int) (field []byte, next int) {
	if at < len(src) && src[at]&0x81 == 0 { // the usual length, of one byte
		if next = at + 1 + int(src[at]>>1); next <= len(src) {
			return src[at+1 : next : next], next
		}
	}
	return longField(src, at)
}

func longField(src []byte, at int) (field []byte, next int) {
	size, start := Varint(src, at)
	switch {
	case size > int64(len(src)-start):
		return nil, Damaged
	case size < 0:
		return nil, start
	}
	next = start + int(size)
	return src[start:next:next], next
}

// Varint is binary.Varint by index, which spares the cutting of a slice for each of a record's dozen.
func Varint(src []byte, at int) (value int64, next int) {
	for shift := 0; at < len(src) && (shift < 63 || src[at] < 2); shift += 7 { // the tenth byte has one bit
		b := src[at]
		at++
		if value |= int64(b&0x7f) << (shift & 63); b < 0x80 {
			return int64(uint64(value)>>1) ^ -(value & 1), at
		}
	}
	return 0, Damaged
}
