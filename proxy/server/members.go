package server

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"kafkapush/codec"
	"kafkapush/proxy/record"
)

func isUnset(value jsontext.Value) bool { return value == nil || value[0] == 'n' }

// addRecord makes a message of a record's members.
func (r *request) addRecord(object *given, headers record.Headers) (err error) {
	switch topic := object.text[memberTopic]; {
	case isUnset(topic) && r.onlyTopic == "":
		return errors.New(`"topic" is missing; it may be left out only when PRODUCE_TOPICS names exactly one`)
	case isUnset(topic):
		r.topic = r.onlyTopic
	default:
		if err := r.chooseTopic(bytes.TrimSpace(r.text(topic))); err != nil {
			return err
		}
	}
	m := r.newMessage()
	m.Headers = headers
	if text := object.text[memberPartition]; !isUnset(text) {
		if m.Partition, err = parsePartition(string(r.text(text))); err != nil {
			return err
		}
	}
	if text := object.text[memberTimestamp]; !isUnset(text) {
		if m.Timestamp, err = parseTimestamp(r.text(text)); err != nil {
			return err
		}
	}
	if object.text[memberValue] == nil {
		return errors.New(`"value" or "value_base64" is missing; for a tombstone, give "value":null`)
	}
	if m.Key, err = r.encodeMember(object, memberKey, "key", r.Key); err != nil {
		return err
	}
	if m.Value, err = r.encodeMember(object, memberValue, "value", r.Value); err != nil {
		return err
	}
	return r.add(&m)
}

// encodeMember returns the bytes for a key or value. With no codec, it is text.
func (r *request) encodeMember(object *given, which member, name string, with *codec.Codec) ([]byte, error) {
	value := object.text[which]
	switch {
	case isUnset(value):
		return nil, nil
	case !object.isBase64[which] && with == nil:
		return r.keep(r.text(value)), nil
	case !object.isBase64[which]:
		return r.encode(with, value)
	case with != nil && with.Structured():
		return nil, fmt.Errorf(`"%s_base64" would get round PRODUCE_%s_CODEC: give %q`, name, strings.ToUpper(name), name)
	}
	data, err := r.encode(r.fromBase64, value)
	if err != nil {
		return nil, fmt.Errorf(`"%s_base64" must be a string in base64`, name)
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
