package cloudevent

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"kafkapush/codec"
)

// errNotJSON stands in for the decoder's error, which would quote the record.
var errNotJSON = errors.New("it is not a JSON object")

// ReadJSON replaces the event with a structured one. Data may then borrow from text.
func (e *Event) ReadJSON(text []byte) error {
	e.Reset()
	text = codec.TrimByteOrderMark(text)
	defer e.json.Start(nil) // or it would keep the text
	if e.json.Start(text, codec.Lenient...); e.json.PeekKind() != '{' {
		return errNotJSON
	}
	var data, dataBase64 jsontext.Value
	err := e.json.Each(func() error {
		quoted, err := e.json.Next()
		value, valueErr := e.json.Next()
		if err != nil || valueErr != nil {
			return errNotJSON
		}
		e.scratch, _ = jsontext.AppendUnquote(e.scratch[:0], quoted)
		switch string(e.scratch) {
		case "data":
			data = value
		case "data_base64":
			dataBase64 = value
		default:
			return e.setMember(e.attributeName(e.scratch), value)
		}
		return nil
	})
	if _, isSyntax := errors.AsType[*jsontext.SyntacticError](err); isSyntax || !utf8.Valid(text[:e.json.InputOffset()]) {
		return errNotJSON
	} else if err != nil {
		return err
	}
	// The Java SDK ignores all that follows. So do we, unless a second event would be lost.
	if bytes.IndexByte(text[e.json.InputOffset():], '{') >= 0 {
		return errors.New("there is another object after its closing brace")
	}
	if err := e.setData(data, dataBase64); err != nil {
		return err
	}
	return e.normalize()
}

// setMember takes a name that may be in scratch.
func (e *Event) setMember(name []byte, value jsontext.Value) error {
	start := len(e.scratch)
	switch kind := value.Kind(); {
	case kind == 'n':
		e.remove(name)
	case kind == '"':
		e.scratch, _ = jsontext.AppendUnquote(e.scratch, value)
		e.Set(name, e.scratch[start:])
	case kind != '{' && kind != '[':
		e.set(name, value).bare = !IsCore(name) && (kind != '0' || isInt32(value))
	case IsCore(name):
		return fmt.Errorf("its %s is not a string", name)
	default:
		value = value.Clone()
		_ = value.Compact() // it is valid
		e.Set(name, value)
	}
	return nil
}

func isInt32(number []byte) bool {
	_, err := strconv.ParseInt(string(number), 10, 32)
	return err == nil
}

func (e *Event) setData(data, dataBase64 jsontext.Value) error {
	contentType, start := e.Get(ContentType), len(e.text)
	if dataBase64.Kind() == 'n' {
		dataBase64 = nil
	}
	if data.Kind() == 'n' && (dataBase64 != nil || contentType != nil && !isJSONType(contentType)) {
		data = nil // only JSON data can be null
	}
	switch {
	case data != nil && dataBase64 != nil:
		return errors.New("it has both data and data_base64")
	case dataBase64 != nil:
		return e.setBase64(dataBase64)
	case data == nil:
	case string(e.Get("specversion")) == "0.3" && string(e.Get("datacontentencoding")) == "base64":
		e.remove([]byte("datacontentencoding"))
		return e.setBase64(data)
	case contentType == nil:
		// The JSON format implies this type, and binary mode does not.
		e.Set([]byte(ContentType), []byte("application/json"))
		e.Data = data
	case data.Kind() == '"' && !isJSONType(contentType):
		e.text, _ = jsontext.AppendUnquote(e.text, data) // half of a surrogate pair becomes U+FFFD
		e.Data = e.text[start:]
	default:
		e.Data = data
	}
	return nil
}

// setBase64 takes what Jackson does: pieces, each with its padding, and with spaces between.
func (e *Event) setBase64(quoted jsontext.Value) (err error) {
	invalid, start := errors.New("its data_base64 is not base64"), len(e.text)
	if e.text, err = jsontext.AppendUnquote(e.text, quoted); err != nil {
		return invalid
	}
	encoded := e.text[start:]
	start = len(e.text)
	for padded := range bytes.SplitSeq(encoded, []byte("=")) {
		if bytes.IndexByte(padded, ' ') >= 0 || bytes.IndexByte(padded, '\t') >= 0 { // the decoder skips only line breaks
			padded = bytes.Join(bytes.Fields(padded), nil)
		}
		if e.text, err = base64.RawStdEncoding.AppendDecode(e.text, padded); err != nil {
			return invalid
		}
	}
	e.Data = e.text[start:]
	return nil
}

// AppendJSON appends the event in structured form. With binary, the data goes
// as base64 whatever it holds.
func (e *Event) AppendJSON(dst []byte, binary bool) []byte {
	dst = slices.Grow(dst, len(e.text)+len(`,"":""`)*len(e.slots)+len(`,"data":""}`)+len(e.Data))
	separator := byte('{')
	for a := range e.All() {
		dst = append(append(append(dst, separator, '"'), a.Name...), '"', ':')
		separator = ','
		if a.Bare {
			dst = append(dst, a.Value...)
		} else {
			dst, _ = codec.AppendText(dst, a.Value) // base64 is the specification's form for a binary attribute
		}
	}
	if e.Data == nil {
		return append(dst, '}')
	}
	if !binary {
		if inline, fits := e.appendData(append(dst, `,"data":`...)); fits {
			return append(inline, '}')
		}
	}
	return append(codec.AppendBase64(append(dst, `,"data_base64":`...), e.Data), '}')
}

// appendData appends the value of the data member, if the data can go there.
func (e *Event) appendData(dst []byte) (out []byte, fits bool) {
	contentType, data := e.Get(ContentType), jsontext.Value(codec.TrimByteOrderMark(e.Data))
	declared, kind := isJSONType(contentType), data.Kind()
	// A receiver would take null for no data.
	if declared && kind != 'n' || contentType == nil && (kind == '{' || kind == '[') {
		if codec.IsJSON(data) {
			return append(dst, data...), true
		}
	}
	if declared {
		return nil, false
	}
	out, isBase64 := codec.AppendText(dst, e.Data)
	return out, !isBase64
}
