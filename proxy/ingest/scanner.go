package ingest

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"unicode/utf8"

	"kafkapush/codec"
)

// scanner walks a JSON body, and words its faults for the caller.
type scanner struct{ codec.Scanner }

// start checks the encoding itself, since codec.Lenient does not.
func (s *scanner) start(body []byte) error {
	s.Start(codec.TrimByteOrderMark(body), codec.Lenient...)
	switch {
	case bytes.HasPrefix(body, []byte{0x1f, 0x8b}):
		return errors.New("the body is gzip: send the header Content-Encoding: gzip")
	case bytes.HasPrefix(body, []byte{0xff, 0xfe}), bytes.IndexByte(body[:min(len(body), 4)], 0) >= 0:
		return errors.New("the body is binary or UTF-16: send JSON in UTF-8, or use /produce/TOPIC")
	case utf8.Valid(body):
		return nil
	}
	at := 0
	for r, size := utf8.DecodeRune(s.Text); r != utf8.RuneError || size > 1; r, size = utf8.DecodeRune(s.Text[at:]) {
		at += size
	}
	return s.notJSON(at, errors.New("invalid UTF-8; save it as UTF-8, or send bytes as value_base64"))
}

// mismatch is the error for a next value that is not what was wanted.
func (s *scanner) mismatch(want string) error {
	if _, err := s.Next(); err != nil {
		return err
	}
	return errors.New(want)
}

// explain rewords the Decoder's errors, and passes others on.
func (s *scanner) explain(err error) error {
	if syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err); isSyntax {
		return s.notJSON(min(int(syntax.ByteOffset), len(s.Text)), syntax.Err)
	}
	return err
}

func (s *scanner) notJSON(offset int, why error) error {
	before := s.Text[:offset]
	return fmt.Errorf("the body is not JSON at line %d, column %d: %w", 1+bytes.Count(before, []byte("\n")), offset-bytes.LastIndexByte(before, '\n'), why)
}
