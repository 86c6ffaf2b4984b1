package cloudevent

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"kafkapush/codec"
)

type jsonReader struct {
	input       bytes.Buffer // which a Decoder reads in place
	decoder     jsontext.Decoder
	name, value []byte
}

var jsonReaders = sync.Pool{New: func() any { return new(jsonReader) }}

// ReadJSON replaces the event with a structured one, and checks it. Data may
// then borrow from text.
func (e *Event) ReadJSON(text []byte) error {
	e.Reset()
	r := jsonReaders.Get().(*jsonReader)
	defer jsonReaders.Put(r)
	r.input = *bytes.NewBuffer(text)
	r.decoder.Reset(&r.input, jsontext.AllowDuplicateNames(true))

	if token, err := r.decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return errors.New("it is not a JSON object")
	}
	var data, dataBase64 jsontext.Value
	for r.decoder.PeekKind() != '}' {
		name, err := r.decoder.ReadValue()
		if err != nil {
			return err
		}
		r.name, _ = jsontext.AppendUnquote(r.name[:0], name)
		value, err := r.decoder.ReadValue()
		if err != nil {
			return err
		}
		// What a Decoder returns is void after its next call.
		end := int(r.decoder.InputOffset())
		value = text[end-len(value) : end]
		switch kind := value.Kind(); {
		case kind == 'n':
		case string(r.name) == "data":
			data = value
		case string(r.name) == "data_base64":
			dataBase64 = value
		case kind == '"':
			r.value, _ = jsontext.AppendUnquote(r.value[:0], value)
			e.Set(r.name, r.value)
		case kind == '{' || kind == '[':
			return fmt.Errorf("its %.40q is not a string, number or boolean", r.name)
		default:
			e.set(r.name, value, !IsCore(r.name) && (kind != '0' || isInt32(value)))
		}
	}
	if _, err := r.decoder.ReadToken(); err != nil {
		return err
	}
	if _, err := r.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("there is more after its closing brace")
	}
	if err := e.setData(data, dataBase64); err != nil {
		return err
	}
	return e.Check()
}

func isInt32(number []byte) bool {
	_, err := strconv.ParseInt(string(number), 10, 32)
	return err == nil
}

func (e *Event) setData(data, dataBase64 jsontext.Value) (err error) {
	contentType, start := e.Get(ContentType), len(e.text)
	switch {
	case data != nil && dataBase64 != nil:
		return errors.New("it has both data and data_base64")
	case dataBase64 != nil:
		if e.text, err = jsontext.AppendUnquote(e.text, dataBase64); err == nil {
			encoded := e.text[start:]
			start = len(e.text)
			e.text, err = base64.StdEncoding.AppendDecode(e.text, encoded)
		}
		if err != nil {
			return errors.New("its data_base64 is not base64")
		}
		e.Data = e.text[start:]
	case data == nil:
	case contentType == nil:
		// The JSON format implies this type, and binary mode does not.
		e.Set([]byte(ContentType), []byte("application/json"))
		e.Data = data
	case data.Kind() == '"' && !IsJSONType(contentType):
		e.text, err = jsontext.AppendUnquote(e.text, data)
		e.Data = e.text[start:]
	default:
		e.Data = data
	}
	return err
}

// AppendJSON appends the event in structured form. With binary, the data goes
// as base64 whatever it holds.
func (e *Event) AppendJSON(dst []byte, binary bool) []byte {
	separator := byte('{')
	for _, a := range e.Attributes {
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
	contentType, data := e.Get(ContentType), jsontext.Value(e.Data)
	declared, kind := IsJSONType(contentType), data.Kind()
	// A receiver would take null for no data.
	if declared && kind != 'n' || contentType == nil && (kind == '{' || kind == '[') {
		if codec.IsJSON(data) {
			return append(dst, data...), true
		}
	}
	if declared {
		return nil, false
	}
	out, isBase64 := codec.AppendText(dst, data)
	return out, !isBase64
}
