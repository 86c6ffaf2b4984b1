package mapping

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/itchyny/gojq"

	"kafkapush/codec"
)

const (
	// maxDepth is the codecs' limit too: with an envelope around it, common parsers take it.
	maxDepth = 500
	// Small objects are reused, since making a map costs more than filling it.
	spareObjects, spareMembers = 32, 32
)

// A value here is what gojq works on, which is why it is an `any`: nil, bool, a number,
// string, []any or map[string]any. It may also be a jsontext.Value that nothing looks into.

// parser builds as much of a JSON text as a demand asks for.
type parser struct {
	codec.Scanner
	scratch []byte
	objects []map[string]any
	used    int // of objects
}

// parse takes a text that a codec has made or checked. The value borrows from it.
func (p *parser) parse(text []byte, d *demand) (any, error) {
	p.Start(text, codec.Lenient...)
	return p.value(d)
}

func (p *parser) value(d *demand) (any, error) {
	kind := p.PeekKind()
	switch {
	case d.opaque():
	case kind == '{':
		return p.object(d)
	case kind == '[':
		return p.array()
	}
	text, err := p.Next()
	switch {
	case err != nil, kind == 'n':
		return nil, err
	case kind == 't', kind == 'f':
		return kind == 't', nil
	case d.opaque():
		return text, nil
	case kind == '"':
		return string(p.unquote(text)), nil
	}
	return json.Number(text), nil // which keeps its digits
}

// unquote returns a string's text, until the next call. Half of a surrogate pair becomes U+FFFD.
func (p *parser) unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	p.scratch, _ = jsontext.AppendUnquote(p.scratch[:0], quoted)
	return p.scratch
}

// object reads to the end, since of two members with one name the last counts, as it does for the handler.
func (p *parser) object(d *demand) (any, error) {
	object := p.newObject()
	return object, p.Each(func() error {
		quoted, err := p.ReadValue()
		if err != nil {
			return err
		}
		name := p.unquote(quoted)
		if wanted := d.member(name); wanted != nil {
			key := string(name)
			object[key], err = p.value(wanted)
		} else {
			_, err = p.ReadValue()
		}
		return err
	})
}

func (p *parser) array() (any, error) {
	array := []any{}
	err := p.Each(func() error {
		element, err := p.value(whole)
		array = append(array, element)
		return err
	})
	return array, err
}

func (p *parser) newObject() map[string]any {
	if p.used == spareObjects {
		return map[string]any{}
	}
	if p.used == len(p.objects) {
		p.objects = append(p.objects, map[string]any{})
	}
	p.used++
	return p.objects[p.used-1]
}

// reset makes void all values that the parser has built.
func (p *parser) reset() {
	for i, object := range p.objects[:p.used] {
		if len(object) > spareMembers {
			p.objects[i] = map[string]any{}
		} else {
			clear(object)
		}
	}
	p.used = 0
}

var (
	errTooLarge = errors.New("its result is too large")
	errTooDeep  = errors.New("its result is nested too deeply")
)

// appendValue appends a value as JSON. Unlike gojq.Marshal it stops at a limit:
// a small value that holds another twice, and so on, can print as terabytes.
func appendValue(dst []byte, value any, limit, depth int) (_ []byte, err error) {
	if depth > maxDepth {
		return dst, errTooDeep
	}
	switch value := value.(type) {
	case jsontext.Value:
		dst = append(dst, value...)
	case json.Number:
		dst = append(dst, value...)
	case int:
		dst = strconv.AppendInt(dst, int64(value), 10)
	case bool:
		dst = strconv.AppendBool(dst, value)
	case string:
		if len(value) > limit {
			return dst, errTooLarge
		}
		dst, _ = jsontext.AppendQuote(dst, value) // bytes that are not UTF-8 become U+FFFD, as in jq
	case []any:
		dst = append(dst, '[')
		for i := 0; i < len(value) && err == nil; i++ {
			dst, err = appendValue(appendComma(dst, i), value[i], limit, depth+1)
		}
		dst = append(dst, ']')
	case map[string]any:
		names := slices.AppendSeq(make([]string, 0, 16), maps.Keys(value))
		slices.Sort(names)
		dst = append(dst, '{')
		for i := 0; i < len(names) && err == nil; i++ {
			dst, _ = jsontext.AppendQuote(appendComma(dst, i), names[i])
			dst, err = appendValue(append(dst, ':'), value[names[i]], limit, depth+1)
		}
		dst = append(dst, '}')
	default: // null, and the other numbers
		text, _ := gojq.Marshal(value)
		dst = append(dst, text...)
	}
	if len(dst) > limit {
		return dst, errTooLarge
	}
	return dst, err
}

func appendComma(dst []byte, index int) []byte {
	if index > 0 {
		return append(dst, ',')
	}
	return dst
}
