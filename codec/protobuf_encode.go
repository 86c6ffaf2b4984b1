package codec

import (
	"bytes"
	"errors"
	"regexp"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
)

func (m *protoMessage) encode(dst, value []byte) ([]byte, error) {
	if len(value) > 2*maxLibraryValues { // anything shorter is within the limit
		parsed, err := parseForLibrary(value)
		if err != nil {
			return nil, err
		}
		parsed.release()
	}
	message := dynamicpb.NewMessage(m.descriptor)
	if err := (protojson.UnmarshalOptions{Resolver: m.schema.types, RecursionLimit: maxMessageDepth}).Unmarshal(value, message); err != nil {
		return nil, withProtoField(value, err)
	}
	// Equal keys must give equal bytes, to reach the same partition. Required
	// fields have just been checked.
	return proto.MarshalOptions{Deterministic: true, AllowPartial: true}.MarshalAppend(dst, message)
}

var protoPosition = regexp.MustCompile(`(?s)^[a-z ]*\(line (\d+):(\d+)\): (.*)`)

// withProtoField turns the line and column in protojson's error into the field's path.
func withProtoField(value []byte, err error) error {
	parsed, syntaxErr := parseTree(value)
	if syntaxErr != nil {
		return syntaxErr
	}
	defer parsed.release()
	match := protoPosition.FindStringSubmatch(excerpt(protoProblem(err)))
	if match == nil {
		return errors.New(excerpt(protoProblem(err)))
	}
	line, _ := strconv.Atoi(match[1])
	column, _ := strconv.Atoi(match[2])
	offset := 0
	for range line - 1 {
		offset += bytes.IndexByte(value[offset:], '\n') + 1
	}
	for range column - 1 {
		_, size := utf8.DecodeRune(value[offset:])
		offset += size
	}
	return parsed.locate(0, uint32(offset), errors.New(match[3]))
}
