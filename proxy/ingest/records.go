package ingest

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"kafkapush/proxy/broker/produce"
	"kafkapush/proxy/record"
)

// Records reads a body that holds JSON records, lists of them and {"records":[…]},
// one after another. Topic is for the records that name none, and may be empty.
// Of header, which may be nil, only the Content-Type and keptHeaders count.
func (p *Parser) Records(ctx context.Context, topic string, header http.Header, body []byte) (err error) {
	blank := p.begin(ctx, topic, header)
	if p.embedding, err = embeddingOf(header.Get("Content-Type")); err != nil {
		return err
	}
	p.appendKeptHeaders()
	blank.Headers, p.repeated = p.keep(p.headers), len(p.headers)
	if err := p.json.start(body); err != nil {
		return err
	}
	if p.json.AtEnd() {
		return errors.New(`the body is empty: send a record such as {"topic":"orders","value":"hello"}`)
	}
	for err == nil && !p.json.AtEnd() {
		if p.json.PeekKind() == '[' {
			err = p.readList(&blank)
		} else {
			err = p.readRecord(&blank, true)
		}
	}
	return p.json.explain(err)
}

func (p *Parser) readList(blank *produce.Message) error {
	return p.json.Each(func() error { return p.readRecord(blank, false) })
}

// readRecord reads one record or, at the top level, perhaps {"records":[…]}.
func (p *Parser) readRecord(blank *produce.Message, top bool) error {
	if p.json.PeekKind() != '{' {
		return p.inRecord(p.json.mismatch(`expected an object such as {"value":"hello"}; to store a body as it is, use /produce/TOPIC`))
	}
	var object members
	m := *blank
	err := p.json.Each(func() error {
		which, name, err := p.readName(&object)
		switch {
		case err != nil:
		case which == memberUnknown:
			err = fmt.Errorf("unknown member %.40q: a record has value, and may have topic, key, headers, partition and timestamp", name)
		case which == memberRecords && !top, object.seen[memberRecords] && object.count > 1:
			return errors.New(`"records" must be the only member of the outermost object: put the others in each record`)
		case which == memberRecords && p.json.PeekKind() != '[':
			return p.json.mismatch(`"records" must be a list`)
		case which == memberRecords:
			return p.readList(blank)
		case which == memberHeaders:
			m.Headers, err = p.readHeaders()
		default:
			object.text[which], err = p.json.Next()
		}
		return p.inRecord(err)
	})
	if err != nil || object.seen[memberRecords] {
		return err
	}
	return p.inRecord(p.addRecord(&m, &object))
}

// readName reads a member's name, which must not be one that the object has already.
func (p *Parser) readName(object *members) (which member, name []byte, err error) {
	quoted, err := p.json.Next()
	if err != nil {
		return 0, nil, err
	}
	name = p.text(quoted)
	which, isBase64 := memberNamed(name)
	if which == memberUnknown {
		which, isBase64 = memberNamed(bytes.ToLower(name))
	}
	if object.seen[which] {
		return 0, nil, fmt.Errorf("%q repeats an earlier member", name)
	}
	object.seen[which], object.isBase64[which] = true, isBase64
	object.count++
	return which, name, nil
}

// text returns a string's text, or any other value as written.
func (p *Parser) text(value jsontext.Value) []byte {
	if value[0] != '"' {
		return value
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	grown, err := jsontext.AppendUnquote(p.arena, value)
	if err != nil {
		// The scanner has checked all else. Half of a surrogate pair has no form in UTF-8, so its escape stays.
		grown, _ = jsontext.AppendUnquote(p.arena, escapes.ReplaceAllFunc(value, func(escape []byte) []byte {
			if len(escape) == len(`\ud83d`) {
				return append([]byte(`\`), escape...)
			}
			return escape
		}))
	}
	return p.adopt(grown)
}

// escapes matches an escaped backslash, a surrogate pair, or else half of one.
var escapes = regexp.MustCompile(`(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|\\ud[89a-f]..`)

const headersForm = `"headers" must be an object, or a list of {"key":…,"value":…}`

// readHeaders reads a record's headers member.
func (p *Parser) readHeaders() (_ record.Headers, err error) {
	p.headers = p.headers[:0]
	switch p.json.PeekKind() {
	case '{':
		err = p.json.Each(p.readHeaderMember)
	case '[':
		err = p.json.Each(p.readHeaderItem)
	case 'n':
		_, err = p.json.Next()
	default:
		err = p.json.mismatch(headersForm)
	}
	p.appendKeptHeaders()
	return p.keep(p.headers), err
}

func (p *Parser) readHeaderMember() (err error) {
	var header members
	if header.text[memberKey], err = p.json.Next(); err != nil {
		return err
	}
	if header.text[memberValue], err = p.json.Next(); err != nil {
		return err
	}
	return p.addHeader(&header)
}

func (p *Parser) readHeaderItem() error {
	if p.json.PeekKind() != '{' {
		return p.json.mismatch(headersForm)
	}
	var header members
	err := p.json.Each(func() error {
		which, name, err := p.readName(&header)
		if err == nil && which != memberKey && which != memberValue {
			err = fmt.Errorf("a header has an unknown member %.40q: %s", name, headersForm)
		}
		if err == nil {
			header.text[which], err = p.json.Next()
		}
		return err
	})
	if err != nil {
		return err
	}
	if isUnset(header.text[memberKey]) || !header.seen[memberValue] {
		return errors.New("a header lacks its key or value: " + headersForm)
	}
	return p.addHeader(&header)
}

func (p *Parser) addHeader(header *members) error {
	name, value, err := p.keyAndValue(header, "", nil, nil)
	p.headers = record.AppendField(record.AppendField(p.headers, name), value)
	return err
}
