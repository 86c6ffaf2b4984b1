package codec

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// jsonSchemaFormat is JSON under a JSON Schema. Only what is written is checked
// against it, as with Confluent's deserializers, so it is compiled on first need.
type jsonSchemaFormat struct {
	jsonFormat
	schema func() (*jsonschema.Schema, error)
}

// newJSONSchema takes documents of which the last is the main one.
func newJSONSchema(documents []document) jsonSchemaFormat {
	return jsonSchemaFormat{schema: sync.OnceValues(func() (*jsonschema.Schema, error) {
		compiler := jsonschema.NewCompiler()
		compiler.DefaultDraft(jsonschema.Draft7)
		compiler.UseLoader(referenceLoader(documents)) // in place of one that reads local files
		return compiler.Compile("registry:///" + documents[len(documents)-1].name)
	})}
}

// referenceLoader finds a $ref among a schema's references, and nowhere else.
type referenceLoader []document

// Load takes the longest name that matches, since location is a name resolved against some $id.
func (l referenceLoader) Load(location string) (any, error) {
	if plain, err := url.PathUnescape(location); err == nil {
		location = plain
	}
	var best document
	for _, d := range l {
		matches := location == d.name || strings.HasSuffix(location, "/"+strings.TrimLeft(d.name, "./"))
		if matches && len(d.name) > len(best.name) {
			best = d
		}
	}
	if best.name == "" {
		return nil, errors.New("it is not among the schema's references")
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(best.text))
}

func (f jsonSchemaFormat) encode(dst, value []byte) ([]byte, error) {
	schema, err := f.schema()
	if err != nil {
		return nil, fmt.Errorf("the JSON Schema cannot be used: %w", err)
	}
	parsed, err := parseForLibrary(value)
	if err != nil {
		return nil, err
	}
	defer parsed.release()
	// The library computes with exact fractions, for which 1e999999 is a lot of work.
	for n := range int32(len(parsed.nodes)) {
		if raw := parsed.raw(n); parsed.kind(n) == '0' && (len(raw) > maxDigits || bytes.ContainsAny(raw, "eE")) {
			if _, err := parseDecimal(raw); err != nil {
				return nil, parsed.locate(0, parsed.nodes[n].start, errTooManyDigits)
			}
		}
	}
	instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(value))
	if err == nil {
		err = schema.Validate(instance)
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return nil, describeViolation(invalid)
	}
	return append(dst, value...), err
}

// describeViolation reports the deepest cause. For a field that may be null,
// that is the one about the value that was given.
func describeViolation(e *jsonschema.ValidationError) *fieldError {
	var deepest *fieldError
	for _, cause := range e.Causes {
		if t, ok := cause.ErrorKind.(*kind.Type); ok && deepest != nil && slices.Equal(t.Want, []string{"null"}) {
			continue
		}
		if found := describeViolation(cause); deepest == nil || len(found.path) >= len(deepest.path) {
			deepest = found
		}
	}
	if deepest != nil {
		return deepest
	}
	path := slices.Clone(e.InstanceLocation)
	slices.Reverse(path)
	return &fieldError{path: path, problem: excerpt(e.ErrorKind.LocalizedString(message.NewPrinter(language.English)))}
}
