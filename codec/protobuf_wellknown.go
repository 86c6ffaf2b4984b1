package codec

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// protoForm is how the JSON mapping shows a message. The linker always takes the
// well-known types from the library, so their fields are as these forms expect.
type protoForm uint8

const (
	plainMessage protoForm = iota
	onlyField              // as its one field
	chosenField            // as the member of its oneof
	timestampForm
	durationForm
	fieldMaskForm
	anyForm
)

const (
	nullValue       = "google.protobuf.NullValue"
	longestDuration = 315_576_000_000 // seconds, or 10,000 years
)

var (
	errTimestampRange = errors.New("a Timestamp is outside the years 1 to 9999")
	errDurationRange  = errors.New("a Duration is over 10,000 years, or its parts do not agree")
)

var protoForms = map[protoreflect.FullName]protoForm{
	"google.protobuf.Any": anyForm, "google.protobuf.Timestamp": timestampForm, "google.protobuf.Duration": durationForm,
	"google.protobuf.FieldMask": fieldMaskForm, "google.protobuf.Value": chosenField,
	"google.protobuf.Struct": onlyField, "google.protobuf.ListValue": onlyField,
	"google.protobuf.BoolValue": onlyField, "google.protobuf.StringValue": onlyField, "google.protobuf.BytesValue": onlyField,
	"google.protobuf.Int32Value": onlyField, "google.protobuf.Int64Value": onlyField,
	"google.protobuf.UInt32Value": onlyField, "google.protobuf.UInt64Value": onlyField,
	"google.protobuf.FloatValue": onlyField, "google.protobuf.DoubleValue": onlyField,
}

func (d *protoDecoder) wellKnown(dst []byte, m *protoMessage, items []wireItem, depth int) ([]byte, error) {
	first, second := cutField(items, 0)
	switch m.form {
	case timestampForm:
		return appendProtoTimestamp(dst, int64(lastItem(first).bits), int64(int32(lastItem(second).bits)))
	case durationForm:
		return appendProtoDuration(dst, int64(lastItem(first).bits), int64(int32(lastItem(second).bits)))
	case fieldMaskForm:
		return d.fieldMask(dst, items)
	case anyForm:
		return d.any(dst, m.schema, d.bytes(lastItem(first)), second[max(0, len(second)-1):], depth)
	case chosenField:
		if len(second) == 0 { // its null_value, or nothing at all
			return append(dst, "null"...), nil
		}
		return d.field(dst, &m.fields[items[0].field], items, depth)
	}
	return d.field(dst, &m.fields[0], items, depth)
}

// shortNanos drops zeros in threes, as the mapping does.
func shortNanos(nanos int64) (fraction int64, digits int) {
	for digits = 9; digits > 0 && nanos%1000 == 0; digits -= 3 {
		nanos /= 1000
	}
	return nanos, digits
}

func appendProtoTimestamp(dst []byte, seconds, nanos int64) ([]byte, error) {
	if nanos >= 0 && nanos < 1e9 {
		fraction, digits := shortNanos(nanos)
		if out, ok := (clock{instant, digits}).appendSeconds(dst, seconds, fraction); ok {
			return out, nil
		}
	}
	return nil, errTimestampRange
}

func appendProtoDuration(dst []byte, seconds, nanos int64) ([]byte, error) {
	dst = append(dst, '"')
	if seconds < 0 || nanos < 0 {
		dst, seconds, nanos = append(dst, '-'), -seconds, -nanos
	}
	if seconds < 0 || seconds > longestDuration || nanos < 0 || nanos >= 1e9 {
		return nil, errDurationRange
	}
	fraction, digits := shortNanos(nanos)
	return append(appendFraction(strconv.AppendInt(dst, seconds, 10), fraction, digits), 's', '"'), nil
}

// fieldMask joins the paths with commas, in lower camel case.
func (d *protoDecoder) fieldMask(dst []byte, paths []wireItem) ([]byte, error) {
	var text []byte
	for _, item := range paths {
		path := d.bytes(item)
		for i := 0; i < len(path); i++ {
			c := path[i]
			if c == '_' && i+1 < len(path) && path[i+1]-'a' < 26 {
				i++
				c = path[i] - 'a' + 'A'
			}
			text = append(text, c)
		}
		text = append(text, ',')
	}
	return appendString(dst, bytes.TrimSuffix(text, []byte(",")))
}

func (s *protoSchema) heldByAny(url []byte) (*protoMessage, error) {
	if held := s.messages[protoreflect.FullName(url[bytes.LastIndexByte(url, '/')+1:])]; held != nil {
		return held, nil
	}
	return nil, fmt.Errorf("an Any holds %q, which the schema neither declares nor imports", excerpt(string(url)))
}

func (d *protoDecoder) any(dst []byte, schema *protoSchema, url []byte, value []wireItem, depth int) ([]byte, error) {
	if len(url) == 0 && len(d.bytes(lastItem(value))) == 0 {
		return append(dst, "{}"...), nil
	}
	held, err := schema.heldByAny(url)
	if err == nil {
		dst, err = appendString(append(dst, `{"@type":`...), url)
	}
	if err != nil {
		return nil, err
	}
	if held.form == plainMessage {
		items, err := d.scan(held, value)
		if err != nil {
			return nil, err
		}
		return d.members(append(dst, ','), held, items, depth)
	}
	if dst, err = d.message(append(dst, `,"value":`...), held, value, depth); err != nil {
		return nil, err
	}
	return append(dst, '}'), nil
}
