package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// maxValidatedValues bounds memory, since the library makes an object of each value.
const maxValidatedValues = 250_000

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
	parsed, err := parseTree(value)
	if err != nil {
		return nil, err
	}
	defer parsed.release()
	if len(parsed.nodes) > maxValidatedValues {
		return nil, fmt.Errorf("more than %d JSON names and values in one record", maxValidatedValues)
	}
	instance, err := parsed.instance(0)
	if err == nil {
		err = schema.Validate(instance)
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return nil, describeViolation(invalid)
	}
	return append(dst, value...), err
}

// instance returns a node as the Go value that the library validates.
func (t *tree) instance(n int32) (_ any, err error) {
	switch t.kind(n) {
	case '{':
		object := map[string]any{}
		for name := n + 1; name < t.next(n); name = t.next(name + 1) {
			key := string(t.text(name))
			if object[key], err = t.instance(name + 1); err != nil {
				return nil, inField(key, err)
			}
		}
		return object, nil
	case '[':
		array := []any{}
		for item := n + 1; item < t.next(n); item = t.next(item) {
			element, err := t.instance(item)
			if err != nil {
				return nil, inField(strconv.Itoa(len(array)), err)
			}
			array = append(array, element)
		}
		return array, nil
	case '0':
		// The library computes with exact fractions, for which 1e999999 is a lot of work.
		if raw := t.raw(n); len(raw) > maxDigits || bytes.ContainsAny(raw, "eE") {
			_, err = parseDecimal(raw)
		}
		return json.Number(t.raw(n)), err
	case '"':
		return string(t.text(n)), nil
	case 'n':
		return nil, nil
	}
	return t.kind(n) == 't', nil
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
