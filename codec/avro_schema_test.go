package codec

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestSchemaFilesAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	for name, schema := range map[string]string{
		"avro": "/* Licence: \"as is\"\n */\n" + `{"type":"record","name":"R", // see http://a/*
			"doc":"http://a \" /* */","fields":[{"name":"id","type":"int"}]} // the end`,
		"protobuf": "// Licence\nsyntax = \"proto3\";\nmessage R { sint32 id = 1; }\n",
	} {
		files := []string{schema, "\ufeff" + schema, strings.ReplaceAll(schema, "\n", "\r\n")}
		for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
			file, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(schema)
			require.NoError(t, err)
			files = append(files, file)
		}
		for _, file := range files {
			c := withSchema(t, name, file)
			assert.Equal(t, `{"id":1}`, mustDecode(t, c, mustEncode(t, c, `{"id":1}`)))
		}
	}
}

func TestAnAvroTypeMayBeUsedBeforeItIsDeclared(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "avro", `{"type":"record","name":"n.R","fields":[{"name":"a","type":["E","R"],"default":"X"},
		{"name":"b","type":{"type":"enum","name":"E","symbols":["X"]}}]}`)
	assert.Equal(t, `{"a":{"a":"X","b":"X"},"b":"X"}`, mustDecode(t, c, mustEncode(t, c, `{"a":{"b":"X"},"b":"X"}`)))
}

func TestAWrongAvroSchemaIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	for schema, says := range map[string]string{
		"/*\n*/{\n\"type\":\"int\",\n}":                        "not JSON, in line 4",
		`"int" "long"`:                                         "not JSON",
		`/* "int"`:                                             "not JSON",
		`["text"]`:                                             `unknown type "text"`,
		`["int",["long"]]`:                                     "union",
		`{"type":"array"}`:                                     "a type is missing",
		`{"type":"fixed","name":"F"}`:                          `F needs a "size"`,
		`{"type":"record","fields":[]}`:                        `no "name"`,
		`{"type":"record","name":"R"}`:                         `R needs a list of "fields"`,
		`{"type":"enum","name":"E","symbols":["A","A"]}`:       "symbol 2 of E",
		`{"type":"record","name":"R","fields":[{"name":"a"}]}`: `field "a": a type is missing`,
		`{"type":"record","name":"R","fields":[{"name":"a","type":"int"},{"name":"a","type":"int"}]}`: "field 2 of R",
	} {
		_, err := New(Options{Name: "avro", Schema: []byte(schema)})
		assert.ErrorContains(t, err, says)
	}
}

func TestABadDefaultSpoilsOnlyItsOwnField(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "avro", `{"type":"record","name":"R","fields":[
		{"name":"good","type":["bytes","string"],"default":"\u00ff"},
		{"name":"real","type":"double","default":"1.5"},
		{"name":"bad","type":["null","int"],"default":"0"},
		{"name":"endless","type":["R","null"],"default":{"bad":1}}]}`)
	assert.Equal(t, `{"good":"/w==","real":1.5,"bad":1,"endless":null}`, mustDecode(t, c, mustEncode(t, c, `{"bad":1,"endless":null}`)))
	_, err := encode(c, `{"endless":null}`)
	assertBadRecord(t, err, `field "bad": missing, and its default in the schema, "0", is not a valid null or int`)
	_, err = encode(c, `{"bad":1}`)
	assertBadRecord(t, err, `field "endless": missing, and its default`)
}

// FuzzAvroSchema has whatever compiles read some bytes, and take back what it made of them.
func FuzzAvroSchema(f *testing.F) {
	f.Add(testdata(f, "order.avsc"), []byte{0})
	f.Add(`["A",{"type":"record","name":"A","fields":[{"name":"a","type":["A","bytes"],"default":{}}]}] // c`, []byte{0, 2, 0})
	for _, test := range avroValues {
		f.Add(test[0], unhex(f, test[1]))
	}
	f.Fuzz(func(t *testing.T, schema string, data []byte) {
		c, err := New(Options{Name: "avro", Schema: []byte(schema)})
		if err != nil {
			return
		}
		if out, err := decode(c, data); err == nil {
			require.True(t, IsJSON([]byte(out)), out)
			if again, err := encode(c, out); err == nil {
				require.Equal(t, out, mustDecode(t, c, again))
			}
		}
	})
}
