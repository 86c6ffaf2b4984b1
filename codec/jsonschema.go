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
	instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(value))
	if err == nil {
		err = checkNumbers(instance)
	}
	if err == nil {
		err = schema.Validate(instance)
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return nil, describeViolation(invalid)
	}
	return append(dst, value...), err
}

// checkNumbers spares the library, which computes with exact fractions, the likes of 1e999999.
func checkNumbers(instance any) error {
	switch v := instance.(type) {
	case json.Number:
		if len(v) > maxDigits || strings.ContainsAny(string(v), "eE") {
			_, err := parseDecimal([]byte(v))
			return err
		}
	case []any:
		for i, element := range v {
			if err := checkNumbers(element); err != nil {
				return inField(strconv.Itoa(i), err)
			}
		}
	case map[string]any:
		for name, member := range v {
			if err := checkNumbers(member); err != nil {
				return inField(name, err)
			}
		}
	}
	return nil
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
