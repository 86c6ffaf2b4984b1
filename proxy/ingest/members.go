package ingest

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"kafkapush/codec"
	"kafkapush/proxy/broker/produce"
	"kafkapush/proxy/config"
	"kafkapush/proxy/record"
)

// member is one that a record, or a header in a list, may have.
type member uint8

const (
	memberTopic member = iota
	memberPartition
	memberTimestamp
	memberKey
	memberValue
	memberHeaders
	memberRecords
	memberUnknown
)

// members is an object's members, as written.
type members struct {
	text           [memberHeaders]jsontext.Value // nil is absent
	seen, isBase64 [memberUnknown + 1]bool
	count          int
}

func memberNamed(name []byte) (which member, isBase64 bool) {
	switch string(name) {
	case "topic":
		return memberTopic, false
	case "partition":
		return memberPartition, false
	case "timestamp":
		return memberTimestamp, false
	case "key", "key_base64":
		return memberKey, len(name) > len("key")
	case "value", "value_base64":
		return memberValue, len(name) > len("value")
	case "headers":
		return memberHeaders, false
	case "records":
		return memberRecords, false
	}
	return memberUnknown, false
}

func isUnset(value jsontext.Value) bool { return value == nil || value[0] == 'n' }

// addRecord completes a message from a record's members, and adds it.
func (p *Parser) addRecord(m *produce.Message, object *members) (err error) {
	if text := object.text[memberTopic]; !isUnset(text) {
		if m.Topic, err = p.Topic(bytes.TrimSpace(p.text(text))); err != nil {
			return err
		}
	} else if m.Topic == "" {
		return errors.New(`"topic" is missing; it may be left out only when PRODUCE_TOPICS names exactly one`)
	}
	if text := object.text[memberPartition]; !isUnset(text) {
		if m.Partition, err = parsePartition(string(p.text(text))); err != nil {
			return err
		}
	}
	if text := object.text[memberTimestamp]; !isUnset(text) {
		if m.Timestamp, err = parseTimestamp(p.text(text)); err != nil {
			return err
		}
	}
	if !object.seen[memberValue] {
		return errors.New(`"value" or "value_base64" is missing; for a tombstone, give "value":null`)
	}
	if p.embedding == embedsBase64 {
		object.isBase64[memberKey], object.isBase64[memberValue] = true, true
	}
	if m.Key, m.Value, err = p.keyAndValue(object, m.Topic, p.Key, p.Value); err != nil {
		return err
	}
	return p.add(m)
}

// keyAndValue returns the bytes of a record or a header. With no codecs, they are text.
func (p *Parser) keyAndValue(object *members, topic string, keys, values *codec.Codec) (key, value []byte, err error) {
	if key, err = p.bytesOf("key", object.text[memberKey], object.isBase64[memberKey], topic, keys); err == nil {
		value, err = p.bytesOf("value", object.text[memberValue], object.isBase64[memberValue], topic, values)
	}
	return key, value, err
}

var fromBase64, _ = codec.New(codec.Options{Name: config.CodecBytes}) // only a schema can be wrong

func (p *Parser) bytesOf(name string, value jsontext.Value, isBase64 bool, topic string, with *codec.Codec) ([]byte, error) {
	switch {
	case isUnset(value):
		return nil, nil
	case !isBase64 && with != nil && !with.Structured() && p.embedding == embedsJSON:
		return value, nil
	case !isBase64 && (with == nil || with.Kind() == codec.Text):
		return p.text(value), nil
	case !isBase64:
		return p.encode(with, topic, value)
	case with != nil && with.Structured():
		return nil, fmt.Errorf(`a %s in base64 would bypass PRODUCE_%s_CODEC: give %[1]q as JSON`, name, strings.ToUpper(name))
	}
	data, err := p.encode(fromBase64, topic, value)
	if err != nil {
		if p.embedding != embedsBase64 {
			name += "_base64"
		}
		return nil, fmt.Errorf("%q must be a string in base64", name)
	}
	return data, nil
}

func parsePartition(text string) (int32, error) {
	partition, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimSpace(text), ".0"), 10, 31)
	if err != nil {
		return 0, errors.New("the partition must be a whole number from 0")
	}
	return int32(partition), nil
}

// parseTimestamp reads a time with its zone, or milliseconds since 1970.
func parseTimestamp(text []byte) (int64, error) {
	if bytes.IndexByte(text, ':') >= 0 {
		if at, ok := record.ParseTime(text); ok {
			return at.UnixMilli(), nil
		}
	} else if milliseconds, err := strconv.ParseUint(strings.TrimSuffix(string(text), ".0"), 10, 63); err == nil {
		// As milliseconds, these are early in 1970, and retention would remove the record at once.
		if 1e9 <= milliseconds && milliseconds < 1e10 {
			return 0, errors.New(`"timestamp" looks like seconds: give milliseconds, or a time such as 2027-01-02T10:00:00Z`)
		}
		return int64(milliseconds), nil
	}
	return 0, errors.New(`"timestamp" must be a time with its zone, such as 2027-01-02T10:00:00Z, or whole milliseconds, and not before 1970`)
}
