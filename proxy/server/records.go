package server

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"kafkapush/proxy/record"
)

var byteOrderMark = []byte("\ufeff")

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

// given is the members of an object, as written. Nil is absent.
type given struct {
	text     [memberUnknown]jsontext.Value
	isBase64 [memberUnknown]bool
}

// readRecords makes messages of a body that holds records, lists of them and {"records":[…]}, one after another.
func (r *request) readRecords() error {
	r.arena = slices.Grow(r.arena, len(r.body))
	r.startJSON()
	return r.explainSyntax(r.readTopLevel())
}

// startJSON points the decoder at the body.
func (r *request) startJSON() {
	if bytes.HasPrefix(r.body, byteOrderMark) {
		copy(r.body, "   ")
	}
	r.input = *bytes.NewBuffer(r.body)
	r.decoder.Reset(&r.input, jsontext.AllowDuplicateNames(true))
}

// explainSyntax rewords the decoder's errors, and passes others on.
func (r *request) explainSyntax(err error) error {
	syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !isSyntax:
		return err
	case bytes.HasPrefix(r.body, []byte{0x1f, 0x8b}):
		return errors.New("the body is gzip: send the header Content-Encoding: gzip")
	case bytes.HasPrefix(r.body, []byte{0xff, 0xfe}), bytes.IndexByte(r.body[:min(len(r.body), 4)], 0) >= 0:
		return errors.New("the body is binary or UTF-16: send JSON in UTF-8, or use /produce/TOPIC")
	}
	before := r.body[:min(int(syntax.ByteOffset), len(r.body))]
	return fmt.Errorf("the body is not JSON at line %d, column %d: %w",
		1+bytes.Count(before, []byte("\n")), len(before)-bytes.LastIndexByte(before, '\n'), syntax.Err)
}

func (r *request) readTopLevel() error {
	for empty := true; ; empty = false {
		var err error
		if r.decoder.PeekKind() == '[' {
			err = r.eachItem(func() error { return r.readRecord(false) })
		} else {
			err = r.readRecord(true)
		}
		switch {
		case errors.Is(err, io.EOF) && empty:
			return errors.New(`the body is empty: send a record such as {"topic":"orders","value":"hello"}`)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

// eachItem calls read for each item or member of the list or object that comes next.
func (r *request) eachItem(read func() error) error {
	if _, err := r.decoder.ReadToken(); err != nil {
		return err
	}
	for kind := r.decoder.PeekKind(); kind != ']' && kind != '}'; kind = r.decoder.PeekKind() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := r.decoder.ReadToken()
	return err
}

// next returns the next value, as a part of the body. What the decoder itself
// returns is void after its next call.
func (r *request) next() (jsontext.Value, error) {
	value, err := r.decoder.ReadValue()
	if err != nil {
		return nil, err
	}
	end := int(r.decoder.InputOffset())
	return r.body[end-len(value) : end : end], nil
}

// mismatch is the error for a next value that is not what was wanted.
func (r *request) mismatch(want string) error {
	if _, err := r.next(); err != nil {
		return err
	}
	return errors.New(want)
}

// text returns a string's text, or any other value as written. It may be in scratch.
func (r *request) text(value jsontext.Value) []byte {
	if value[0] != '"' {
		return value
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	r.scratch, _ = jsontext.AppendUnquote(r.scratch[:0], value) // the decoder has checked it
	return r.scratch
}

// readName reads a member's name, which must not be one that the object has already.
func (r *request) readName(object *given) (which member, name []byte, err error) {
	quoted, err := r.next()
	if err != nil {
		return 0, nil, err
	}
	name = r.text(quoted)
	which, isBase64 := memberNamed(name)
	if which == memberUnknown {
		which, isBase64 = memberNamed(bytes.ToLower(name))
	}
	switch {
	case which == memberUnknown:
	case object.text[which] != nil:
		err = fmt.Errorf("%q repeats an earlier member", name)
	default:
		object.isBase64[which] = isBase64
	}
	return which, name, err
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

// readRecord reads one record or, at the top level, perhaps {"records":[…]}.
func (r *request) readRecord(top bool) error {
	if r.decoder.PeekKind() != '{' {
		return r.inRecord(r.mismatch(`expected an object such as {"value":"hello"}; to store a body as it is, use /produce/TOPIC`))
	}
	var object given
	var headers record.Headers
	members := 0
	err := r.eachItem(func() error {
		which, name, err := r.readName(&object)
		if members++; err != nil {
			return r.inRecord(err)
		}
		switch {
		case which == memberUnknown:
			err = fmt.Errorf("unknown member %.40q: a record has value, and may have topic, key, headers, partition and timestamp", name)
		case which == memberRecords && (!top || members > 1), object.text[memberRecords] != nil:
			return errors.New(`"records" must be the only member of the outermost object: put the others in each record`)
		case which == memberRecords && r.decoder.PeekKind() != '[':
			return r.mismatch(`"records" must be a list`)
		case which == memberRecords:
			object.text[which] = jsontext.Value{}
			return r.eachItem(func() error { return r.readRecord(false) })
		case which == memberHeaders:
			object.text[which] = jsontext.Value{}
			headers, err = r.readHeaders()
		default:
			object.text[which], err = r.next()
		}
		return r.inRecord(err)
	})
	if err != nil || object.text[memberRecords] != nil {
		return err
	}
	return r.inRecord(r.addRecord(&object, headers))
}

// inRecord says which record an error is about.
func (r *request) inRecord(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return fmt.Errorf("record %d: %w", len(r.messages)+1, err)
}
