// Package codec turns a record's key or value into JSON for a webhook, and
// JSON from /produce into a key or value.
package codec

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Options describes the codec of a key or a value.
type Options struct {
	// Name is auto, string, json, bytes, int, long, float, double, avro, protobuf or registry.
	Name string
	Key  bool // for keys, not values

	Schema  []byte // avro: the schema; protobuf: .proto text or a descriptor set
	Message string // the Protobuf message; needed only where the schema has several
	// SchemaID, unless 0, puts Confluent's framing around avro or protobuf: any id is read past, and this one written.
	SchemaID int

	Registry *Registry
	Subject  string // what Encode writes with; empty means TOPIC-key or TOPIC-value

	Log *slog.Logger // nil is silent
}

// Kind is the family that a codec belongs to.
type Kind uint8

const (
	Text   Kind = iota // auto and string
	Binary             // bytes
	JSON               // json
	Number             // int, long, float and double
	Schema             // avro, protobuf and registry
)

// format converts data that is not null. Each method appends to dst.
type format interface {
	decode(dst, data []byte) ([]byte, error)
	encode(dst, value []byte) ([]byte, error)
}

// Codec converts keys or values. It is safe for concurrent use.
type Codec struct {
	opts     Options
	side     string // key or value
	kind     Kind
	embed    bool   // auto: objects and arrays go as they are
	format   format // nil for Text, and for registry, where each record names its own
	idHeader string // the header that may hold the schema's id
	apicurio *apicurioHeaders
	hinted   atomic.Bool
}

// New compiles the schema, if there is one. It makes no request.
func New(opts Options) (*Codec, error) {
	c := &Codec{opts: opts, side: "value", apicurio: &apicurioValue}
	if opts.Key {
		c.side, c.apicurio = "key", &apicurioKey
	}
	// Editors save UTF-8 or UTF-16 behind a byte order mark. A descriptor set has none, and stays as it is.
	schema, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), opts.Schema)
	if err != nil {
		return nil, err
	}
	switch opts.Name {
	case "auto":
		c.embed = true
	case "string":
	case "bytes":
		c.kind, c.format = Binary, binaryFormat{}
	case "json":
		c.kind, c.format = JSON, jsonFormat{}
	case "int":
		c.kind, c.format = Number, integerFormat{bits: 32}
	case "long":
		c.kind, c.format = Number, integerFormat{bits: 64}
	case "float":
		c.kind, c.format = Number, floatFormat{bits: 32}
	case "double":
		c.kind, c.format = Number, floatFormat{bits: 64}
	case "avro":
		c.kind = Schema
		c.format, err = compileAvro(document{text: string(schema)})
	case "protobuf":
		c.kind = Schema
		c.format, err = compileGivenProto(schema, opts.Message)
	case "registry":
		c.kind, c.idHeader = Schema, "__"+c.side+"_schema_id"
		if opts.Registry == nil {
			err = errors.New("the registry codec needs a registry")
		}
	default:
		err = fmt.Errorf("no codec is named %q", opts.Name)
	}
	if err == nil && opts.SchemaID != 0 {
		c.format, err = withFixedID(c.format, opts.SchemaID)
	}
	if err != nil {
		return nil, explainSchema(schema, err)
	}
	return c, nil
}

var schemaFileName = regexp.MustCompile(`^[^\s{"]+\.(avsc|json|proto|binpb|desc|pb)$`)

// explainSchema names the two mistakes of which a parser's message gives no idea.
func explainSchema(schema []byte, err error) error {
	switch {
	case bytes.IndexByte(schema[:min(2, len(schema))], 0) >= 0:
		return errors.New("the schema is in UTF-32, or in UTF-16 with no byte order mark; save it as UTF-8")
	case schemaFileName.Match(schema):
		return errors.New("this is a file's name, not a schema; use the variable that ends in _FILE")
	}
	return err
}

// Kind returns the codec's family.
func (c *Codec) Kind() Kind { return c.kind }

// Structured reports whether the codec gives the bytes a meaning. If so, a
// one-record format sends what AppendJSON makes in place of the bytes, and the
// body of /produce/{topic} is JSON for Encode.
func (c *Codec) Structured() bool { return c.kind >= JSON }

// Headers is a record's headers, which may name its schema. A pointer fits in it with no allocation.
type Headers interface {
	Last(name string) (value []byte, found bool)
}

// Decoded describes the JSON that AppendJSON made.
type Decoded struct {
	// IsBase64 means a string that holds the data in base64, which happens only where the codec is not Structured.
	IsBase64 bool
	// Schema is the one that wrote the data, under the registry codec; otherwise nil.
	Schema *SchemaRef
}

// AppendJSON appends one JSON value for data, the key or value of a record in
// topic; nil gives null. An error is an *Error, and dst is then as it was.
func (c *Codec) AppendJSON(ctx context.Context, dst, data []byte, topic string, headers Headers) (out []byte, as Decoded, err error) {
	switch document := TrimByteOrderMark(data); {
	case data == nil:
		return append(dst, "null"...), as, nil
	case c.embed && isDocument(document):
		return append(dst, document...), as, nil
	case c.kind == Text:
		out, as.IsBase64 = AppendText(dst, data)
		if as.IsBase64 {
			c.Hint(data)
		}
		return out, as, nil
	case c.format == nil:
		if out, as.Schema, err = c.decodeFramed(ctx, dst, data, topic, headers); err != nil {
			err = c.explainFramed(err, headers)
		}
	default:
		as.IsBase64 = c.kind == Binary
		out, err = c.format.decode(dst, data)
	}
	if err != nil {
		c.Hint(data)
		return dst, Decoded{}, c.failure("cannot be decoded", err)
	}
	return out, as, nil
}

// Encode appends the bytes to store in topic for value, which is JSON. For null
// it returns nil, and for nothing else. An error is an *Error.
func (c *Codec) Encode(ctx context.Context, dst []byte, topic string, value []byte) ([]byte, error) {
	value = bytes.Trim(TrimByteOrderMark(value), jsonSpace)
	if string(value) == "null" {
		return nil, nil
	}
	if dst == nil {
		dst = []byte{}
	}
	var err error
	switch {
	case c.kind == Text:
		dst, err = appendUnquoted(dst, value)
	case c.format == nil:
		dst, err = c.encodeFramed(ctx, dst, topic, value)
	default:
		dst, err = c.format.encode(dst, value)
	}
	if err != nil {
		return nil, c.failure("cannot be encoded", err)
	}
	return dst, nil
}

// NamesSchema reports whether a header must not be stored beside what Encode made.
// Readers would prefer the id in it to the one that Encode puts in front of the data.
func (c *Codec) NamesSchema(header []byte) bool {
	name := string(header)
	return c.idHeader != "" && (name == c.idHeader || name == c.apicurio.globalID || name == c.apicurio.contentID)
}

// Hint logs, once, that data looks as if a Schema Registry serializer wrote it.
// AppendJSON calls it; so should a format that sends the bytes as they are.
func (c *Codec) Hint(data []byte) {
	// Ids start at 1, and Confluent Cloud's at 100,001. A big-endian long under
	// 2^24 has id 0, and larger ones are told by their length.
	framed := len(data) > 5 && len(data) != 8 && data[0] == 0 && data[1] == 0 && data[2]|data[3]|data[4] != 0
	if !framed && !isGlueFramed(data) || c.opts.Name == "registry" || c.opts.SchemaID != 0 || c.opts.Log == nil || c.hinted.Swap(true) {
		return
	}
	prefix := strings.ToUpper(c.side)
	fix := "to receive it as JSON, set SCHEMA_REGISTRY_URL and " + prefix + "_CODEC=registry"
	if !framed {
		fix += "; the URL of AWS Glue, whose framing it has, is https://glue.REGION.amazonaws.com"
	} else if c.kind == Schema {
		fix += "; with no registry, as under Azure Functions, set " + prefix + "_SCHEMA_ID=1"
	}
	c.opts.Log.Warn("a "+c.side+" looks as if it was written for a Schema Registry", "codec", c.opts.Name, "fix", fix)
}

// Error is why a key or value was not converted.
type Error struct {
	// Outage means that the registry is at fault and a later try may succeed.
	// Otherwise the record is.
	Outage bool
	// Cause holds no secret or record contents, and the same fault gives the same text.
	Cause string
	// Detail may quote the record. For Encode it names the field.
	Detail string
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return e.Cause
	}
	return e.Cause + ": " + e.Detail
}

// failure blames the record for anything but an outage.
func (c *Codec) failure(what string, err error) *Error {
	if outage, ok := errors.AsType[*Error](err); ok {
		return outage
	}
	return &Error{Cause: "the " + c.side + " " + what + " with the " + c.opts.Name + " codec", Detail: err.Error()}
}
