package codec

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxMessageDepth is twice what Google's Java, C++ and Python libraries read.
// A message takes at most two levels of JSON, so it keeps within maxDepth.
const maxMessageDepth = 200

var errMessageTooDeep = fmt.Errorf("messages are nested more than %d deep", maxMessageDepth)

// protoDecoder writes the standard JSON mapping straight from the wire, at a
// fraction of the cost of building a dynamic message for protojson.
type protoDecoder struct {
	src     []byte
	limit   int        // for the length of dst
	values  []wireItem // a stack: those of each message that is open
	entries []mapEntry // likewise
}

// wireItem is one occurrence of a field. The zero item is any field's default.
type wireItem struct {
	bits   uint64 // a number, or for bytes their size and, in the upper half, their start
	field  int32  // the position in protoMessage.fields
	isSpan bool
}

func spanItem(start, size int) wireItem {
	return wireItem{bits: uint64(start)<<32 | uint64(size), isSpan: true}
}

func (v wireItem) bounds() (start, end int) {
	return int(v.bits >> 32), int(v.bits>>32) + int(uint32(v.bits))
}

func (d *protoDecoder) bytes(v wireItem) []byte {
	start, end := v.bounds()
	return d.src[start:end]
}

var protoDecoders = sync.Pool{New: func() any { return new(protoDecoder) }}

func (m *protoMessage) decode(dst, data []byte) ([]byte, error) {
	d := protoDecoders.Get().(*protoDecoder)
	d.src, d.limit = data, len(dst)+jsonLimit(len(data))
	d.values, d.entries = append(d.values[:0], spanItem(0, len(data))), d.entries[:0]
	dst, err := d.message(dst, m, d.values[:1], 0)
	if d.src = nil; cap(d.values) <= 1<<16 {
		protoDecoders.Put(d)
	}
	return dst, err
}

// scan pushes the known fields of a message, in order of number, and returns
// them. A message in several parts is the merger of those parts.
func (d *protoDecoder) scan(m *protoMessage, parts []wireItem) ([]wireItem, error) {
	base, sorted, previous := len(d.values), true, 0
	var oneofsSeen, oneofsRepeated uint64
	for _, part := range parts {
		for pos, end := part.bounds(); pos < end; {
			tag, size := uint64(d.src[pos]), 1
			if tag >= 0x80 {
				tag, size = protowire.ConsumeVarint(d.src[pos:end])
			}
			number, wire := protowire.DecodeTag(tag)
			if size < 0 || !number.IsValid() {
				return nil, errTruncated
			}
			pos += size
			item, size := readItem(d.src[:end], pos, number, wire)
			if size < 0 {
				return nil, errTruncated
			}
			pos += size
			i := m.field(number)
			if i < 0 {
				continue
			}
			f := &m.fields[i]
			if packed := wire == protowire.BytesType && f.repeated && f.wire != protowire.StartGroupType; wire != f.wire && !packed {
				continue // as unknown as a wrong number
			}
			if f.oneof >= 0 {
				bit := uint64(1) << (f.oneof % 64)
				oneofsSeen, oneofsRepeated = oneofsSeen|bit, oneofsRepeated|oneofsSeen&bit
			}
			item.field, sorted, previous = int32(i), sorted && i >= previous, i
			d.values = append(d.values, item)
		}
	}
	items := d.values[base:]
	if oneofsRepeated != 0 {
		items = m.dropReplaced(items)
	}
	if !sorted {
		slices.SortStableFunc(items, func(a, b wireItem) int { return cmp.Compare(a.field, b.field) })
	}
	return items, nil
}

// readItem reads the value at pos. Its size is negative if it is damaged.
func readItem(src []byte, pos int, number protowire.Number, wire protowire.Type) (item wireItem, size int) {
	switch wire {
	case protowire.VarintType:
		item.bits, size = protowire.ConsumeVarint(src[pos:])
	case protowire.Fixed64Type:
		item.bits, size = protowire.ConsumeFixed64(src[pos:])
	case protowire.Fixed32Type:
		bits, n := protowire.ConsumeFixed32(src[pos:])
		return wireItem{bits: uint64(bits)}, n
	case protowire.BytesType:
		data, n := protowire.ConsumeBytes(src[pos:])
		return spanItem(pos+n-len(data), len(data)), n
	case protowire.StartGroupType:
		data, n := protowire.ConsumeGroup(number, src[pos:])
		return spanItem(pos, len(data)), n
	default:
		size = -1
	}
	return item, size
}

// dropReplaced keeps of each oneof only the last run of one member.
func (m *protoMessage) dropReplaced(items []wireItem) []wireItem {
	const ended = -1
	last, kept := map[int]int32{}, len(items)
	for _, item := range slices.Backward(items) {
		if oneof := m.fields[item.field].oneof; oneof >= 0 {
			if member, seen := last[oneof]; seen && member != item.field {
				last[oneof] = ended
				continue
			}
			last[oneof] = item.field
		}
		kept--
		items[kept] = item
	}
	return items[kept:]
}

// cutField splits off the leading items that belong to a field.
func cutField(items []wireItem, field int32) (own, rest []wireItem) {
	n := 0
	for n < len(items) && items[n].field == field {
		n++
	}
	return items[:n], items[n:]
}

// lastItem is the value of a singular field.
func lastItem(items []wireItem) wireItem {
	if len(items) == 0 {
		return wireItem{}
	}
	return items[len(items)-1]
}

func (d *protoDecoder) message(dst []byte, m *protoMessage, parts []wireItem, depth int) ([]byte, error) {
	if depth++; depth > maxMessageDepth {
		return nil, errMessageTooDeep
	}
	if len(dst) > d.limit {
		return nil, errTooLarge
	}
	base := len(d.values)
	items, err := d.scan(m, parts)
	switch {
	case err != nil:
	case m.form == plainMessage:
		dst, err = d.members(append(dst, '{'), m, items, depth)
	default:
		dst, err = d.wellKnown(dst, m, items, depth)
	}
	d.values = d.values[:base]
	return dst, err
}

// members appends a message's fields and the closing brace.
func (d *protoDecoder) members(dst []byte, m *protoMessage, items []wireItem, depth int) (_ []byte, err error) {
	for len(items) > 0 {
		f := &m.fields[items[0].field]
		var own []wireItem
		if own, items = cutField(items, items[0].field); f.isEmpty(own) {
			continue
		}
		if dst, err = d.field(append(dst, f.member...), f, own, depth); err != nil {
			return nil, inField(f.name, err)
		}
		dst = append(dst, ',')
	}
	return closeWith(dst, '}'), nil
}

// isEmpty reports whether the mapping leaves the field out, though it is on the wire.
func (f *protoField) isEmpty(items []wireItem) bool {
	switch last := items[len(items)-1]; {
	case f.repeated:
		return f.isNumeric() && !slices.ContainsFunc(items, func(v wireItem) bool { return !v.isSpan || uint32(v.bits) != 0 })
	case !f.implicit || f.isMap:
		return false
	case last.isSpan:
		return uint32(last.bits) == 0
	default:
		return last.bits&f.mask == 0
	}
}

func (f *protoField) isNumeric() bool {
	return f.wire != protowire.BytesType && f.wire != protowire.StartGroupType
}

func (d *protoDecoder) field(dst []byte, f *protoField, items []wireItem, depth int) ([]byte, error) {
	switch {
	case f.isMap:
		return d.mapField(dst, f.message, items, depth)
	case f.repeated:
		return d.list(dst, f, items, depth)
	case f.message != nil:
		return d.message(dst, f.message, items, depth)
	}
	return d.scalar(dst, f, lastItem(items))
}

func (d *protoDecoder) list(dst []byte, f *protoField, items []wireItem, depth int) (_ []byte, err error) {
	dst = append(dst, '[')
	for i, item := range items {
		if item.isSpan && f.isNumeric() { // packed
			for pos, end := item.bounds(); pos < end; {
				number, size := readItem(d.src[:end], pos, f.number, f.wire)
				if size < 0 {
					return nil, errTruncated
				}
				if dst, pos = append(f.appendNumber(dst, number.bits), ','), pos+size; len(dst) > d.limit {
					return nil, errTooLarge
				}
			}
			continue
		}
		if f.message != nil {
			dst, err = d.message(dst, f.message, items[i:i+1], depth)
		} else {
			dst, err = d.scalar(dst, f, item)
		}
		if err != nil {
			return nil, err
		}
		dst = append(dst, ',')
	}
	return closeWith(dst, ']'), nil
}

type mapEntry struct {
	key    wireItem
	values []wireItem
}

// mapField appends a map in order of key. Of entries with one key, the last stands.
func (d *protoDecoder) mapField(dst []byte, entryType *protoMessage, items []wireItem, depth int) (_ []byte, err error) {
	key, value, base := &entryType.fields[0], &entryType.fields[1], len(d.entries)
	for i := range items {
		fields, err := d.scan(entryType, items[i:i+1])
		if err != nil {
			return nil, err
		}
		keys, values := cutField(fields, 0)
		entry := mapEntry{lastItem(keys), values}
		if entry.key.bits &= key.mask; key.kind == protoreflect.BoolKind {
			entry.key.bits = min(entry.key.bits, 1)
		}
		d.entries = append(d.entries, entry)
	}
	compare := func(a, b mapEntry) int {
		if key.kind == protoreflect.StringKind {
			return bytes.Compare(d.bytes(a.key), d.bytes(b.key))
		}
		return cmp.Compare(a.key.bits, b.key.bits)
	}
	entries := d.entries[base:]
	slices.SortStableFunc(entries, compare)
	dst = append(dst, '{')
	for i, entry := range entries {
		if i+1 < len(entries) && compare(entry, entries[i+1]) == 0 {
			continue
		}
		start := len(dst)
		if dst, err = d.scalar(dst, key, entry.key); err != nil {
			return nil, err
		}
		if dst[start] != '"' {
			dst = append(slices.Insert(dst, start, '"'), '"')
		}
		if dst, err = d.field(append(dst, ':'), value, entry.values, depth); err != nil {
			return nil, err
		}
		dst = append(dst, ',')
	}
	d.entries = d.entries[:base]
	return closeWith(dst, '}'), nil
}

func (d *protoDecoder) scalar(dst []byte, f *protoField, item wireItem) ([]byte, error) {
	switch f.kind {
	case protoreflect.StringKind:
		return appendString(dst, d.bytes(item))
	case protoreflect.BytesKind:
		return AppendBase64(dst, d.bytes(item)), nil
	}
	if len(dst) > d.limit { // an enum's name may be of any length
		return nil, errTooLarge
	}
	return f.appendNumber(dst, item.bits), nil
}

func (f *protoField) appendNumber(dst []byte, bits uint64) []byte {
	switch bits &= f.mask; f.kind {
	case protoreflect.BoolKind:
		return strconv.AppendBool(dst, bits != 0)
	case protoreflect.FloatKind:
		return appendFloat(dst, float64(math.Float32frombits(uint32(bits))), 32)
	case protoreflect.DoubleKind:
		return appendFloat(dst, math.Float64frombits(bits), 64)
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return strconv.AppendUint(dst, bits, 10)
	case protoreflect.Sint32Kind:
		return strconv.AppendInt(dst, protowire.DecodeZigZag(bits), 10)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return append(strconv.AppendUint(append(dst, '"'), bits, 10), '"')
	case protoreflect.Sint64Kind:
		return append(strconv.AppendInt(append(dst, '"'), protowire.DecodeZigZag(bits), 10), '"')
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		return append(strconv.AppendInt(append(dst, '"'), int64(bits), 10), '"')
	case protoreflect.EnumKind:
		if symbol, ok := f.enum.symbols[int32(bits)]; ok {
			return append(dst, symbol...)
		}
	}
	return strconv.AppendInt(dst, int64(int32(bits)), 10)
}
