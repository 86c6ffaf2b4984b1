package codec

import (
	"bytes"
	"errors"
	"math/big"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

func (e protoEncoder) wellKnown(dst []byte, m *protoMessage, n int32, depth int) ([]byte, error) {
	kind := e.kind(n)
	switch m.form {
	case onlyField:
		return e.field(dst, &m.fields[0], n, depth)
	case chosenField:
		if kind == 'f' {
			kind = 't'
		}
		return e.field(dst, &m.fields[strings.IndexByte(`n0"t{[`, kind)], n, depth) // the order of Value's members
	case anyForm:
		return e.any(dst, m, n, depth)
	}
	if kind != '"' {
		return nil, mismatch("a string", e.kind(n))
	}
	switch text := e.text(n); m.form {
	case timestampForm:
		t, err := instant.parse(string(text))
		if err == nil && (t.Unix() < firstSecond || t.Unix() > lastSecond) {
			err = errTimestampRange
		}
		return appendSecondsAndNanos(dst, t.Unix(), int64(t.Nanosecond())), err
	case durationForm:
		return appendDurationFields(dst, text)
	default:
		return appendFieldMaskPaths(dst, text), nil
	}
}

func appendSecondsAndNanos(dst []byte, seconds, nanos int64) []byte {
	for i, n := range [...]int64{seconds, nanos} {
		if n != 0 {
			dst = protowire.AppendVarint(protowire.AppendTag(dst, protowire.Number(i+1), protowire.VarintType), uint64(n))
		}
	}
	return dst
}

func appendDurationFields(dst, text []byte) ([]byte, error) {
	number, hasUnit := bytes.CutSuffix(text, []byte("s"))
	d, err := parseDecimal(number)
	if !hasUnit || err != nil || !d.rescale(9) {
		return nil, errors.New(`expected a duration such as "1.5s"`)
	}
	seconds, nanos := new(big.Int).QuoRem(d.unscaled(), big.NewInt(1e9), new(big.Int))
	if seconds.CmpAbs(big.NewInt(longestDuration)) > 0 {
		return nil, errDurationRange
	}
	return appendSecondsAndNanos(dst, seconds.Int64(), nanos.Int64()), nil
}

func appendFieldMaskPaths(dst, text []byte) []byte {
	for path := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		dst = openSized(dst, 1)
		start := len(dst)
		for _, c := range path {
			if c-'A' < 26 {
				dst, c = append(dst, '_'), c-'A'+'a'
			}
			dst = append(dst, c)
		}
		dst = closeSized(dst, start)
	}
	return dst
}

func (e protoEncoder) any(dst []byte, m *protoMessage, n int32, depth int) ([]byte, error) {
	if e.kind(n) != '{' {
		return nil, mismatch("an object", e.kind(n))
	}
	var url, value int32
	count := 0
	for name := n + 1; name < e.next(n); name, count = e.next(name+1), count+1 {
		switch string(e.text(name)) {
		case "@type":
			url = name + 1
		case "value":
			value = name + 1
		}
	}
	if count == 0 {
		return dst, nil
	}
	if url == 0 || e.kind(url) != '"' {
		return nil, errors.New(`an Any needs a string named "@type"`)
	}
	held, err := m.schema.heldByAny(e.text(url))
	if err != nil {
		return nil, err
	}
	dst = protowire.AppendBytes(protowire.AppendTag(dst, 1, protowire.BytesType), e.text(url))
	before := len(dst)
	dst = openSized(dst, 2)
	start := len(dst)
	switch hasValue := value != 0 && count == 2; {
	case held.form != plainMessage && !hasValue:
		err = errors.New(`an Any of a well-known type has just "@type" and "value"`)
	// Google's libraries differ on whether Empty is one of those.
	case held.form != plainMessage, hasValue && held.descriptor.FullName() == "google.protobuf.Empty":
		dst, err = e.message(dst, held, value, depth)
	default:
		dst, err = e.members(dst, held, n, url-1, depth)
	}
	if err != nil {
		return nil, err
	}
	if len(dst) == start {
		return dst[:before], nil
	}
	return closeSized(dst, start), nil
}
