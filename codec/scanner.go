package codec

import (
	"bytes"
	"encoding/json/jsontext"
	"slices"
)

// Lenient takes repeated names, and half of a surrogate pair as JavaScript writes it
// for text that was cut in an emoji. It also turns off the check of UTF-8.
var Lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// Scanner walks a JSON text, and hands out parts of it without copying them.
type Scanner struct {
	jsontext.Decoder
	Text  []byte
	input bytes.Buffer // which a Decoder reads in place
}

// Start begins on a text.
func (s *Scanner) Start(text []byte, options ...jsontext.Options) {
	s.Text, s.input = text, *bytes.NewBuffer(text)
	s.Reset(&s.input, options...)
}

// AtEnd reports whether only white space is left.
func (s *Scanner) AtEnd() bool {
	return !slices.ContainsFunc(s.Text[s.InputOffset():], func(c byte) bool { return c != ' ' && c != '\n' && c != '\r' && c != '\t' })
}

// Each calls read for each item or member of the list or object that comes next.
func (s *Scanner) Each(read func() error) error {
	if _, err := s.ReadToken(); err != nil {
		return err
	}
	for kind := s.PeekKind(); kind != ']' && kind != '}'; kind = s.PeekKind() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := s.ReadToken()
	return err
}

// Next returns the next value. What the Decoder itself returns is void after its next call.
func (s *Scanner) Next() (jsontext.Value, error) {
	value, err := s.ReadValue()
	if err != nil {
		return nil, err
	}
	end := int(s.InputOffset())
	return s.Text[end-len(value) : end : end], nil
}
