package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// protoEncoder reads the standard JSON mapping. It writes fields in order of
// number, as Google's Java and C++ do, so that a key reaches the same partition.
type protoEncoder struct{ *tree }

func (m *protoMessage) encode(dst, value []byte) ([]byte, error) {
	parsed, err := parseTree(value)
	if err != nil {
		return nil, err
	}
	defer parsed.release()
	return protoEncoder{parsed}.message(dst, m, 0, 0)
}

func (e protoEncoder) message(dst []byte, m *protoMessage, n int32, depth int) ([]byte, error) {
	if depth++; depth > maxMessageDepth {
		return nil, errMessageTooDeep
	}
	if m.form != plainMessage {
		return e.wellKnown(dst, m, n, depth)
	}
	return e.members(dst, m, n, 0, depth)
}

// members writes an object's fields. Skip is the name of one that is not, or 0.
func (e protoEncoder) members(dst []byte, m *protoMessage, n, skip int32, depth int) (_ []byte, err error) {
	if e.kind(n) != '{' {
		return nil, mismatch("an object", e.kind(n))
	}
	values := append(make([]int32, 0, 32), make([]int32, len(m.fields))...) // each field's node; 0 if left out
	for name := n + 1; name < e.next(n); name = e.next(name + 1) {
		switch i, known := m.index[string(e.text(name))]; {
		case name == skip:
		case !known:
			return nil, inField(string(e.text(name)), fmt.Errorf("%s has no such field", m.descriptor.FullName()))
		case values[i] != 0:
			return nil, inField(m.fields[i].name, errors.New("given under both of its names"))
		case e.kind(name+1) != 'n' || m.fields[i].holdsNull:
			values[i] = name + 1
		}
	}
	oneofs := make([]int, 0, 8)
	for i := range m.fields {
		switch f := &m.fields[i]; {
		case values[i] == 0 && f.required:
			err = errors.New("missing, and it is required")
		case values[i] == 0:
		case f.oneof >= 0 && slices.Contains(oneofs, f.oneof):
			err = errors.New("another field of its oneof is given too")
		default:
			if f.oneof >= 0 {
				oneofs = append(oneofs, f.oneof)
			}
			dst, err = e.field(dst, f, values[i], depth)
		}
		if err != nil {
			return nil, inField(m.fields[i].name, err)
		}
	}
	return dst, nil
}

func (e protoEncoder) field(dst []byte, f *protoField, n int32, depth int) ([]byte, error) {
	switch {
	case f.isMap:
		return e.mapField(dst, f, n, depth)
	case f.repeated:
		return e.list(dst, f, n, depth)
	}
	out, err := e.tagged(dst, f, n, depth)
	// Every kind's zero, and nothing else, is all zero bytes after the tag.
	if err == nil && f.implicit && len(bytes.TrimLeft(out[len(dst)+protowire.SizeTag(f.number):], "\x00")) == 0 {
		return out[:len(dst)], nil
	}
	return out, err
}

// openSized appends a tag and room for a size. Its length is closeSized's start.
func openSized(dst []byte, number protowire.Number) []byte {
	return append(protowire.AppendTag(dst, number, protowire.BytesType), 0)
}

func closeSized(dst []byte, start int) []byte {
	size := len(dst) - start
	if more := protowire.SizeVarint(uint64(size)) - 1; more > 0 {
		dst = append(dst, make([]byte, more)...)
		copy(dst[start+more:], dst[start:])
	}
	binary.PutUvarint(dst[start-1:], uint64(size))
	return dst
}

// tagged writes one value of a field, behind its tag.
func (e protoEncoder) tagged(dst []byte, f *protoField, n int32, depth int) (_ []byte, err error) {
	if f.isNumeric() {
		return e.number(protowire.AppendTag(dst, f.number, f.wire), f, n)
	}
	if f.kind == protoreflect.GroupKind {
		dst, err = e.message(protowire.AppendTag(dst, f.number, f.wire), f.message, n, depth)
		return protowire.AppendTag(dst, f.number, protowire.EndGroupType), err
	}
	dst = openSized(dst, f.number)
	start := len(dst)
	switch {
	case f.message != nil:
		dst, err = e.message(dst, f.message, n, depth)
	case e.kind(n) != '"':
		err = mismatch("a string", e.kind(n))
	case f.kind == protoreflect.BytesKind:
		dst, err = appendFromBase64(dst, e.text(n))
	default:
		dst = append(dst, e.text(n)...)
	}
	if err != nil {
		return nil, err
	}
	return closeSized(dst, start), nil
}

func (e protoEncoder) list(dst []byte, f *protoField, n int32, depth int) (_ []byte, err error) {
	if e.kind(n) != '[' {
		return nil, mismatch("an array", e.kind(n))
	}
	packed := f.packed && e.next(n) > n+1
	if packed {
		dst = openSized(dst, f.number)
	}
	start := len(dst)
	for item, i := n+1, 0; item < e.next(n); item, i = e.next(item), i+1 {
		if packed {
			dst, err = e.number(dst, f, item)
		} else {
			dst, err = e.tagged(dst, f, item, depth)
		}
		if err != nil {
			return nil, inField(strconv.Itoa(i), err)
		}
	}
	if packed {
		dst = closeSized(dst, start)
	}
	return dst, nil
}

func (e protoEncoder) mapField(dst []byte, f *protoField, n int32, depth int) (_ []byte, err error) {
	if e.kind(n) != '{' {
		return nil, mismatch("an object", e.kind(n))
	}
	for name := n + 1; name < e.next(n); name = e.next(name + 1) {
		dst = openSized(dst, f.number)
		start := len(dst)
		if dst, err = e.tagged(dst, &f.message.fields[0], name, depth); err == nil {
			dst, err = e.tagged(dst, &f.message.fields[1], name+1, depth)
		}
		if err != nil {
			return nil, inField(string(e.text(name)), err)
		}
		dst = closeSized(dst, start)
	}
	return dst, nil
}

// number writes a value of a numeric field. Any may be in quotes, as a map's keys must.
func (e protoEncoder) number(dst []byte, f *protoField, n int32) ([]byte, error) {
	bits, err := f.parseNumber(e.text(n), e.kind(n))
	switch f.wire {
	case protowire.Fixed32Type:
		return protowire.AppendFixed32(dst, uint32(bits)), err
	case protowire.Fixed64Type:
		return protowire.AppendFixed64(dst, bits), err
	}
	return protowire.AppendVarint(dst, bits), err
}

func (f *protoField) parseNumber(text []byte, kind byte) (uint64, error) {
	size := 64
	if f.mask == math.MaxUint32 || f.wire == protowire.Fixed32Type {
		size = 32
	}
	switch f.kind {
	case protoreflect.BoolKind:
		if string(text) != "true" && string(text) != "false" {
			return 0, errors.New("expected true or false")
		}
		return protowire.EncodeBool(text[0] == 't'), nil
	case protoreflect.FloatKind:
		n, err := parseFloat(text, size)
		return uint64(math.Float32bits(float32(n))), err
	case protoreflect.DoubleKind:
		n, err := parseFloat(text, size)
		return math.Float64bits(n), err
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.Fixed32Kind, protoreflect.Fixed64Kind:
		return parseUnsigned(text, size)
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		n, err := parseInteger(text, size)
		return protowire.EncodeZigZag(n), err
	case protoreflect.EnumKind:
		if kind == 'n' && f.enum.symbols[0] == "null" {
			return 0, nil
		}
		if n, ok := f.enum.numbers[string(text)]; ok && kind == '"' {
			return uint64(n), nil
		}
		if kind != '0' {
			return 0, fmt.Errorf("expected a value of %s", f.enum.name)
		}
	}
	n, err := parseInteger(text, size)
	return uint64(n), err
}
