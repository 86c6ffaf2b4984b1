package codec

import (
	"encoding/base64"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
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

func TestProtobufTakesOtherSpellings(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "protobuf", testdata(t, "all.proto"))
	assert.Equal(t, unhex(t, "0864 3202ffef 72020801 7801 900101"),
		mustEncode(t, c, `{"u64":1.0,"colour":1,"span":"1.0s","third":"_-8","text":null,"small_number":"1e2","flag":false,"packed":[]}`))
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
		`{"child":{"nope":1}}`:               `field "child.nope": test.All has no such field`,
		`{"children":[{},{"time":1}]}`:       `field "children.1.time": expected a string, not a number`,
		`{"smallNumber":1,"small_number":2}`: `field "smallNumber": given under both`,
		`{"first":{},"second":1}`:            `field "second": another field of its oneof`,
		`{"u32":-1}`:                         `field "u32": expected a whole number`,
		`{"smallNumber":2147483648}`:         `32 bits`,
		`{"byNumber":{"x":{}}}`:              `field "byNumber.x"`,
		`{"colours":["red"]}`:                `field "colours.0": expected a value of test.All.Colour`,
		`{"span":"1m"}`:                      `expected a duration`,
		`{"any":{"flag":true}}`:              `"@type"`,
		`{"flag":`:                           "not valid JSON",
		nested(`{"child":`, "{}", "}", 300):  "nested more than",
	} {
		_, err := encode(c, value)
		assertBadRecord(t, err, says)
	}
	_, err := encode(withSchema(t, "protobuf", `message M { required int32 id = 1; }`), `{"id":null}`)
	assertBadRecord(t, err, `field "id": missing`)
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

func TestProtobufTakesASchemaThatDefinesOptions(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "protobuf", `syntax = "proto3"; import "google/protobuf/descriptor.proto";
		extend google.protobuf.FieldOptions { bool secret = 50000; }
		message M { repeated int32 n = 1 [(secret) = true, packed = false, json_name = "N"]; } service S { rpc Get(M) returns (M); }`)
	assert.Equal(t, unhex(t, "0801 0802"), mustEncode(t, c, `{"N":[1,2]}`))
}

func TestCommonProtosCompile(t *testing.T) {
	t.Parallel()
	for _, name := range append(slices.Collect(maps.Keys(commonProtos)), "google/protobuf/api.proto", "google/protobuf/descriptor.proto") {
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
	oracles := map[bool]protoLibrary{false: newProtoLibrary(codecs[false]), true: newProtoLibrary(codecs[true])}
	f.Fuzz(func(t *testing.T, old bool, data []byte) {
		got, err := decode(codecs[old], append([]byte{}, data...))
		require.True(t, err != nil || json.Valid([]byte(got)), got)
		want, oracleErr := oracles[old].toJSON(data)
		if oracleErr != nil || (err != nil && strings.Contains(err.Error(), "nested more than")) {
			return
		}
		require.NoError(t, err)
		require.JSONEq(t, string(want), got)
	})
}

// FuzzProtobufFromJSON checks that whatever Google's library takes, we take to mean the same.
func FuzzProtobufFromJSON(f *testing.F) {
	for _, value := range protoValues {
		f.Add(value)
	}
	f.Add(`{"small_number":"1e2","text":null,"u64":1.0,"colour":1,"third":"_-8","single":"1.5","time":"2027-01-02T11:00:00.5+01:00","value":false}`)
	f.Add(`{"any":{"value":{},"@type":"/google.protobuf.Empty"},"TEXT":"` + strings.Repeat("long", 40) + `","packed":[],"flag":false}`)
	c := withSchema(f, "protobuf", testdata(f, "all.proto"))
	oracle := newProtoLibrary(c)
	f.Fuzz(func(t *testing.T, value string) {
		data, err := encode(c, value)
		if err == nil && data != nil {
			mustDecode(t, c, data)
		}
		message := dynamicpb.NewMessage(oracle.descriptor)
		if !jsontext.Value(value).IsValid() || (protojson.UnmarshalOptions{Resolver: oracle.types}).Unmarshal([]byte(value), message) != nil {
			return
		}
		want, oracleErr := protojson.MarshalOptions{Resolver: oracle.types}.Marshal(message)
		// The library reads a number in quotes only as far as it is one, and ".s" as a duration.
		if oracleErr != nil || (err != nil && regexp.MustCompile("nested more than|expected a (whole|number|duration)").MatchString(err.Error())) {
			return
		}
		require.NoError(t, err)
		got, err := oracle.toJSON(data)
		require.NoError(t, err)
		require.JSONEq(t, string(want), string(got))
	})
}

type protoLibrary struct {
	descriptor protoreflect.MessageDescriptor
	types      *dynamicpb.Types
}

func newProtoLibrary(c *Codec) protoLibrary {
	m, files := c.format.(*protoMessage), new(protoregistry.Files)
	for _, other := range m.schema.messages {
		_ = files.RegisterFile(other.descriptor.ParentFile()) // which fails for a file's second message
	}
	return protoLibrary{m.descriptor, dynamicpb.NewTypes(files)}
}

func (l protoLibrary) toJSON(data []byte) (_ []byte, err error) {
	defer func() {
		if p := recover(); p != nil { // as it does for a map key of two wire types
			err = fmt.Errorf("the library panics: %v", p)
		}
	}()
	message := dynamicpb.NewMessage(l.descriptor)
	if err := (proto.UnmarshalOptions{Resolver: l.types}).Unmarshal(data, message); err != nil {
		return nil, err
	}
	return protojson.MarshalOptions{Resolver: l.types}.Marshal(message)
}

func TestProtobufEditionsTextHasDelimitedMessages(t *testing.T) {
	t.Parallel()
	const value, data = `{"inner":{"n":1},"byName":{"a":{}}}`, "\x13\x08\x01\x14\x1a\x05\x0a\x01a\x12\x00"
	for _, schema := range []string{
		`edition = "2023"; message M { int32 n = 1; M inner = 2 [features.message_encoding = DELIMITED]; map<string, M> by_name = 3; }`,
		`edition = "2023"; option features.message_encoding = DELIMITED; message M { int32 n = 1; M inner = 2; map<string, M> by_name = 3; }`,
	} {
		c := withSchema(t, "protobuf", schema)
		assert.Equal(t, value, mustDecode(t, c, []byte(data)))
		assert.Equal(t, data, string(mustEncode(t, c, value)))
	}
}

func TestProto2FieldsWithOneJSONNameBothArrive(t *testing.T) {
	t.Parallel()
	c := withSchema(t, "protobuf", `syntax = "proto2"; message M {
		optional int32 eventType = 1; optional int32 event_type = 2; optional int32 third_one = 3 [json_name = "event_type"]; optional int32 no_clash = 4; }`)
	const value = `{"eventType":1,"event_type":2,"third_one":3,"noClash":4}`
	assert.Equal(t, value, mustDecode(t, c, unhex(t, "0801 1002 1803 2004")))
	assert.Equal(t, unhex(t, "0801 1002 1803 2004"), mustEncode(t, c, value))
}
