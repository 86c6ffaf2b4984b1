// Package cloudevent reads and checks CloudEvents, for the webhook's formats
// and for /produce. An Event reuses its memory, so reading one costs no
// allocation per attribute.
package cloudevent

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"slices"
	"time"
)

// The media types of the structured modes, and what the names of all such types start with.
const (
	StructuredType = "application/cloudevents+json"
	BatchType      = "application/cloudevents-batch+json"
	ModePrefix     = "application/cloudevents"
)

// ContentType is the attribute that both binary modes carry as a content type header.
const ContentType = "datacontenttype"

// KafkaPrefix starts the name of a Kafka header that holds an attribute.
const KafkaPrefix = "ce_"

// scanLimit is the number of attributes up to which a scan beats a map.
const scanLimit = 32

// Attribute is a context attribute or an extension.
type Attribute struct {
	Name, Value []byte
	Bare        bool // a JSON integer or boolean, which is written without quotes
}

// Event is a CloudEvent. The zero Event is empty.
type Event struct {
	Attributes []Attribute // in the order in which they were first set
	Data       []byte      // nil when there is none

	text     []byte         // what Attributes point into
	index    map[string]int // of Attributes, past scanLimit
	goodType string         // the last content type that passed, which saves parsing it again
}

// Reset empties the event and keeps its memory.
func (e *Event) Reset() {
	*e = Event{Attributes: e.Attributes[:0], text: e.text[:0], goodType: e.goodType}
}

// Footprint is about how many bytes the event keeps for reuse.
func (e *Event) Footprint() int { return cap(e.text) + 64*cap(e.Attributes) }

// Set copies an attribute in, in place of any other of that name.
func (e *Event) Set(name, value []byte) { e.set(name, value, false) }

func (e *Event) set(name, value []byte, bare bool) {
	start := len(e.text)
	e.text = append(append(e.text, name...), value...)
	attribute := Attribute{Name: e.text[start : start+len(name)], Value: e.text[start+len(name):], Bare: bare}
	if i := e.find(name); i >= 0 {
		e.Attributes[i] = attribute
		return
	}
	e.Attributes = append(e.Attributes, attribute)
	if len(e.Attributes) > scanLimit {
		if e.index == nil {
			e.index = map[string]int{}
		}
		for i := len(e.index); i < len(e.Attributes); i++ {
			e.index[string(e.Attributes[i].Name)] = i
		}
	}
}

func (e *Event) find(name []byte) int {
	if e.index != nil {
		if i, found := e.index[string(name)]; found {
			return i
		}
		return -1
	}
	for i := range e.Attributes {
		if bytes.Equal(e.Attributes[i].Name, name) {
			return i
		}
	}
	return -1
}

// Get returns an attribute's value, or nil.
func (e *Event) Get(name string) []byte {
	if i := e.find([]byte(name)); i >= 0 {
		return e.Attributes[i].Value
	}
	return nil
}

// Check says why a receiver would refuse the event, if one would.
func (e *Event) Check() error {
	if version := string(e.Get("specversion")); version != "1.0" && version != "0.3" {
		return errors.New(`its specversion must be "1.0"`)
	}
	for _, name := range [...]string{"id", "source", "type"} {
		if e.Get(name) == nil {
			return fmt.Errorf("it has no %s", name)
		}
	}
	for _, a := range e.Attributes {
		if !isName(a.Name) {
			return fmt.Errorf("%.40q is not an attribute's name, which has only a-z and 0-9", a.Name)
		}
		if IsCore(a.Name) && !e.validCore(a) {
			return fmt.Errorf("its %s is not valid", a.Name)
		}
	}
	return nil
}

func (e *Event) validCore(a Attribute) bool {
	switch string(a.Name) {
	case "time":
		return new(time.Time).UnmarshalText(a.Value) == nil
	case "source", "dataschema":
		u, err := url.Parse(string(a.Value))
		return err == nil && len(bytes.TrimSpace(a.Value)) > 0 && (u.IsAbs() || string(a.Name) == "source")
	case ContentType:
		return e.FitsContentType(a.Value)
	}
	return len(bytes.TrimSpace(a.Value)) > 0 && string(a.Name) != "data"
}

// FitsContentType reports whether text can be the Content-Type of an event in
// binary mode: a media type, and not one that announces another mode.
func (e *Event) FitsContentType(text []byte) bool {
	if len(text) > 0 && string(text) == e.goodType {
		return true
	}
	if len(text) > 256 || !IsPlain(text) || HasPrefixFold(text, ModePrefix) || !bytes.Contains(text, []byte("/")) {
		return false
	}
	candidate := string(text)
	if _, _, err := mime.ParseMediaType(candidate); err != nil {
		return false
	}
	e.goodType = candidate
	return true
}

// IsCore reports whether the specification gives this name a meaning.
func IsCore(name []byte) bool {
	switch string(name) {
	case "specversion", "id", "source", "type", "subject", "time", "dataschema", ContentType, "data":
		return true
	}
	return false
}

// IsExtension reports whether an extension may have this name.
func IsExtension(name []byte) bool { return isName(name) && !IsCore(name) }

func isName(name []byte) bool {
	return len(name) > 0 && !slices.ContainsFunc(name, func(c byte) bool { return !IsNameByte(c) })
}

// IsNameByte reports whether an attribute's name may hold c.
func IsNameByte(c byte) bool { return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' }

// IsJSONType reports whether a content type is */json or */*+json.
func IsJSONType(contentType []byte) bool {
	mediaType, _, _ := bytes.Cut(contentType, []byte(";"))
	mediaType = bytes.TrimSpace(mediaType)
	last := mediaType[bytes.LastIndexAny(mediaType, "/+")+1:]
	return bytes.EqualFold(last, []byte("json"))
}

// HasPrefixFold reports whether text starts with prefix, in any letter case.
func HasPrefixFold(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && bytes.EqualFold(text[:len(prefix)], []byte(prefix))
}
