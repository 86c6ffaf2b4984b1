package codec

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// nestedProto wraps nothing, depth times over, in fields that start with the given bytes, outermost first.
func nestedProto(depth int, starts ...string) (data []byte) {
	for range depth {
		for _, start := range slices.Backward(starts) {
			data = protowire.AppendBytes([]byte(start), data)
		}
	}
	return data
}

var protoValues = []string{
	`{}`,
	`{"smallNumber":-1,"TEXT":"é\"\u0000","child":{"child":{}},"second":0,"packed":["-9223372036854775808","0"],"colour":"RED"}`,
	`{"children":[{},{"third":"/wA="}],"byNumber":{"0":{},"-1":{"first":{}}},"byName":{"":"NONE","b":7},"present":"0"}`,
	`{"u32":4294967295,"u64":"18446744073709551615","f32":4294967295,"f64":"18446744073709551615","s32":-1,"s64":"-1"}`,
	`{"single":0.1,"doubles":["NaN","-Infinity",-0,1e+21],"flag":true,"byFlag":{"false":"0","true":"1"},"colours":["BELOW"],"far":"AA=="}`,
	`{"time":"0001-01-01T00:00:00Z","span":"-0.500s","mask":"a.fooBar,b","wrapped":"0","texts":["","a"]}`,
	`{"time":"1969-12-31T23:59:59.000000001Z","span":"315576000000.000001s"}`,
	`{"value":null,"object":{"a":[1.5,true,null,{},[]],"b":"text"}}`,
	`{"any":{"@type":"type.googleapis.com/test.All","flag":true}}`,
	`{"any":{"@type":"type.googleapis.com/google.protobuf.Duration","value":"1s"}}`,
	`{"any":{"@type":"type.googleapis.com/google.protobuf.Empty"}}`,
	`{"any":{}}`,
}

const oldValue = `{"number":0,"size":"SMALL","part":[{"name":"a","old":{}}],"numbers":[1],"[test.extra]":"x"}`

func TestProtobufBothWays(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "protobuf", testdata(t, "all.proto"))
	for _, value := range protoValues {
		assert.Equal(t, value, mustDecode(t, c, mustEncode(t, c, value)))
	}
	old := withSchema(t, "protobuf", testdata(t, "old.proto"))
	assert.Equal(t, oldValue, mustDecode(t, old, mustEncode(t, old, oldValue)))
}

func TestProtobufMergesAsTheWireFormatSays(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "protobuf", testdata(t, "all.proto"))
	for data, want := range map[string]string{
		"0801 0800":                         `{}`,
		"3802 0801 3a020406":                `{"smallNumber":1,"packed":["1","2","3"]}`,
		"1a020801 1a03120161":               `{"child":{"smallNumber":1,"TEXT":"a"}}`,
		"22020801 2802 2203120161":          `{"first":{"TEXT":"a"}}`,
		"52050a01611001 52030a0161":         `{"byName":{"a":"NONE"}}`,
		"0d01000000 c03e01 cb3e0801cc3e":    `{}`,
		"3a00 1200 088080808010 8001000800": `{"present":"0"}`,
	} {
		assert.Equal(t, want, mustDecode(t, c, unhex(t, data)), data)
	}
}

func TestProtobufRejects(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "protobuf", testdata(t, "all.proto"))
	for data, says := range map[string]string{
		"00": "ends too soon", "1a031201ff": `field "child.TEXT": a string is not UTF-8`,
		"5a050a032f2f58": `"//X", which the schema neither`, "6a0708ffffffffff7f": "Timestamp",
	} {
		_, err := decode(c, unhex(t, data))
		assertBadRecord(t, err, says)
	}
	for value, says := range map[string]string{
		`{"child":{"nope":1}}`: `field "child.nope": unknown field`,
		"{\"TEXT\":\"éé\",\n\"children\":[{\"TEXT\":\"éééé\"},{\"time\":1}]}": `field "children.1.time"`,
		`{"flag":`:                           "not valid JSON",
		nested(`{"child":`, "{}", "}", 1000): "nested more than",
		`{"children":[` + strings.Repeat("{},", maxLibraryValues) + `{}]}`: "names and values",
	} {
		_, err := encode(c, value)
		assertBadRecord(t, err, says)
	}
}

func TestProtobufSchemaForms(t *testing.T) {
	t.Parallel()
	inner, err := parseProto("inner.proto", `syntax = "proto3"; package p; message Inner { int32 n = 1; }`)
	require.NoError(t, err)
	outer, err := parseProto("outer.proto", `syntax = "proto3"; import "inner.proto"; message M { p.Inner in = 1; }`)
	require.NoError(t, err)
	set, err := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{inner, outer}})
	require.NoError(t, err)
	const plain = "message M { message Inner { optional int32 n = 1; } optional Inner in = 1; }"
	for _, test := range [][2]string{
		{string(set), ""},
		{base64.StdEncoding.EncodeToString(set) + "\r\n", "M"},
		{"\ufeff\r\n" + plain + "\r\n", ""},
		{"\npackage a.b; message Other {}" + plain, "M"},
		{"package a.b; message Other {}" + plain, ".a.b.M"},
		{`edition = "2023"; option features.field_presence = IMPLICIT; message I { int32 n = 1; int32 z = 2; } message M { I in = 1; }`, "M"},
		{`syntax = "proto3"; import "buf/validate/validate.proto"; import "confluent/meta.proto";
		  message M { message I { int32 n = 1 [(buf.validate.field).int32.gt = 0]; } I in = 1 [(confluent.field_meta) = { doc: "x" }]; }`, ""},
	} {
		c := newCodec(t, Options{Name: "protobuf", Schema: []byte(test[0]), Message: test[1]})
		assert.Equal(t, `{"in":{"n":5}}`, mustDecode(t, c, unhex(t, "0a04 0805 1000")), test[0])
	}
	for _, test := range [][3]string{
		{"message A {} message B {}", "", "messages: A, B"},
		{"message A {}", "C", `named "C"; name one of the schema's messages: A`},
		{"message A { int32 }", "", "schema.proto:1:"},
		{`import "money.proto"; message A { optional Money m = 1; }`, "", "it imports money.proto"},
		{`package google.protobuf; message Timestamp {}`, "", "conflict"},
		{`message A { optional int32 a = 1; optional int32 b = 1; }`, "", "conflicting"},
	} {
		_, err := New(Options{Name: "protobuf", Schema: []byte(test[0]), Message: test[1]})
		assert.ErrorContains(t, err, test[2])
	}
}

func TestProtobufTakesSpelledOutMapEntries(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "protobuf", `syntax = "proto3"; message M { repeated TagsEntry tags = 1;
		message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; } }`)
	assert.Equal(t, `{"tags":{"a":1}}`, mustDecode(t, c, unhex(t, "0a050a01611001")))
}

func TestCommonProtosCompile(t *testing.T) {
	t.Parallel()
	for name := range commonProtos {
		c := withSchema(t, "protobuf", `import "`+name+`"; message M {}`)
		assert.False(t, c.format.(*protoMessage).schema.main.Imports().Get(0).IsPlaceholder(), name)
	}
}

// FuzzProtobufToJSON checks that whatever Google's library can show, we show the same.
func FuzzProtobufToJSON(f *testing.F) {
	codecs := map[bool]*Codec{false: withSchema(f, "protobuf", testdata(f, "all.proto")), true: withSchema(f, "protobuf", testdata(f, "old.proto"))}
	for _, a := range protoValues {
		for _, b := range protoValues {
			f.Add(false, append(mustEncode(f, codecs[false], a), mustEncode(f, codecs[false], b)...))
		}
	}
	f.Add(true, mustEncode(f, codecs[true], oldValue))
	f.Fuzz(func(t *testing.T, old bool, data []byte) {
		got, err := decode(codecs[old], append([]byte{}, data...))
		require.True(t, err != nil || json.Valid([]byte(got)), got)
		want, oracleErr := libraryJSON(codecs[old].format.(*protoMessage), data)
		if oracleErr != nil || (err != nil && strings.Contains(err.Error(), "nested more than")) {
			return
		}
		require.NoError(t, err)
		require.JSONEq(t, string(want), got)
	})
}

func libraryJSON(m *protoMessage, data []byte) (_ []byte, err error) {
	defer func() {
		if p := recover(); p != nil { // as it does for a map key of two wire types
			err = fmt.Errorf("the library panics: %v", p)
		}
	}()
	message := dynamicpb.NewMessage(m.descriptor)
	if err := (proto.UnmarshalOptions{Resolver: m.schema.types}).Unmarshal(data, message); err != nil {
		return nil, err
	}
	return protojson.MarshalOptions{Resolver: m.schema.types}.Marshal(message)
}
