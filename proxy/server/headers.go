package server

import (
	"errors"
	"fmt"

	"kafkapush/proxy/record"
)

const headersForm = `"headers" must be an object, or a list of {"key":…,"value":…}`

// readHeaders reads a record's headers member.
func (r *request) readHeaders() (record.Headers, error) {
	r.headers = r.headers[:0]
	var err error
	switch r.decoder.PeekKind() {
	case '{':
		err = r.eachItem(r.readHeaderMember)
	case '[':
		err = r.eachItem(r.readHeaderItem)
	case 'n':
		_, err = r.next()
	default:
		err = r.mismatch(headersForm)
	}
	return r.keep(r.headers), err
}

func (r *request) readHeaderMember() (err error) {
	var header given
	if header.text[memberKey], err = r.next(); err != nil {
		return err
	}
	if header.text[memberValue], err = r.next(); err != nil {
		return err
	}
	return r.addHeader(&header)
}

func (r *request) readHeaderItem() error {
	if r.decoder.PeekKind() != '{' {
		return r.mismatch(headersForm)
	}
	var header given
	err := r.eachItem(func() error {
		which, name, err := r.readName(&header)
		if err == nil && which != memberKey && which != memberValue {
			err = fmt.Errorf("a header has an unknown member %.40q: %s", name, headersForm)
		}
		if err == nil {
			header.text[which], err = r.next()
		}
		return err
	})
	if err == nil && (isUnset(header.text[memberKey]) || header.text[memberValue] == nil) {
		err = errors.New("a header lacks its key or value: " + headersForm)
	}
	if err != nil {
		return err
	}
	return r.addHeader(&header)
}

func (r *request) addHeader(header *given) error {
	mark := len(r.arena)
	name, err := r.encodeMember(header, memberKey, "key", nil)
	if err != nil {
		return err
	}
	value, err := r.encodeMember(header, memberValue, "value", nil)
	r.headers = record.AppendField(record.AppendField(r.headers, name), value)
	r.arena = r.arena[:mark]
	return err
}
