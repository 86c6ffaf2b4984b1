package codec

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newCodec(t testing.TB, opts Options) *Codec {
	t.Helper()
	c, err := New(opts)
	require.NoError(t, err)
	return c
}

func withSchema(t testing.TB, name, schema string) *Codec {
	t.Helper()
	return newCodec(t, Options{Name: name, Schema: []byte(schema)})
}

func testdata(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(data)
}

func unhex(t testing.TB, text string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return data
}

type headers map[string][]byte

func (h headers) Last(name string) (value []byte, found bool) {
	value, found = h[name]
	return value, found
}

func decode(c *Codec, data []byte) (string, error) {
	out, _, err := c.AppendJSON(context.Background(), []byte("before,"), data, "orders", headers(nil))
	return strings.TrimPrefix(string(out), "before,"), err
}

func encode(c *Codec, value string) ([]byte, error) {
	return c.Encode(context.Background(), nil, "orders", []byte(value))
}

func mustDecode(t testing.TB, c *Codec, data []byte) string {
	t.Helper()
	out, err := decode(c, data)
	require.NoError(t, err)
	return out
}

func mustEncode(t testing.TB, c *Codec, value string) []byte {
	t.Helper()
	data, err := encode(c, value)
	require.NoError(t, err, value)
	return data
}

// assertBadRecord checks that err blames the record and says what is given.
func assertBadRecord(t testing.TB, err error, says string) {
	t.Helper()
	var e *Error
	if assert.ErrorAs(t, err, &e, says) {
		assert.False(t, e.Outage, e.Error())
		assert.Contains(t, e.Detail, says)
		assert.Less(t, len(e.Detail), 1000)
	}
}

func nested(open, middle, shut string, depth int) string {
	return strings.Repeat(open, depth) + middle + strings.Repeat(shut, depth)
}

func TestSimpleCodecsToJSON(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		codec, data, want string
		isBase64          bool
	}{
		{"auto", `{"n":12.50,"big":12345678901234567890123}`, `{"n":12.50,"big":12345678901234567890123}`, false},
		{"auto", " [1,\n2]\r\n", " [1,\n2]\r\n", false},
		{"auto", "\ufeff{}", `{}`, false},
		{"auto", "\ufefftext", "\"\ufefftext\"", false},
		{"auto", `["ok \ud83d"]`, `["ok \ud83d"]`, false},
		{"auto", `null`, `"null"`, false},
		{"auto", `12`, `"12"`, false},
		{"auto", ``, `""`, false},
		{"auto", `{"a":`, `"{\"a\":"`, false},
		{"auto", `{},"offset":9`, `"{},\"offset\":9"`, false},
		{"auto", "[\"\xff\"]", `"WyL/Il0="`, true},
		{"auto", "a\x00", `"YQA="`, true},
		{"string", `{"é":"<\>"}` + "\n", `"{\"é\":\"<\\>\"}\n"`, false},
		{"bytes", "k1", `"azE="`, true},
		{"json", `"text"`, `"text"`, false},
		{"json", "\ufeff{}", `{}`, false},
		{"int", "\xff\xff\xff\xfe", `-2`, false},
		{"int", "\x80\x00\x00\x00\x00\x00\x00\x00", `-9223372036854775808`, false},
		{"double", "\x3d\xcc\xcc\xcd", `0.1`, false},
		{"float", "\xff\xf0\x00\x00\x00\x00\x00\x00", `"-Infinity"`, false},
	} {
		out, as, err := newCodec(t, Options{Name: test.codec}).AppendJSON(t.Context(), nil, []byte(test.data), "orders", headers(nil))
		require.NoError(t, err)
		assert.Equal(t, test.want, string(out))
		assert.Equal(t, test.isBase64, as.IsBase64, test.data)
	}
	for name, says := range map[string]string{"json": "not valid JSON", "long": "4 or 8 bytes", "double": "4 or 8 bytes"} {
		out, err := decode(newCodec(t, Options{Name: name}), []byte(`{"a":`))
		assertBadRecord(t, err, says)
		assert.Empty(t, out)
	}
}

func TestSimpleCodecsFromJSON(t *testing.T) {
	t.Parallel()
	for _, test := range [][3]string{
		{"auto", `"a\n\u00e9"`, "a\né"},
		{"auto", `{"n": 12.50}`, `{"n": 12.50}`},
		{"string", `""`, ""},
		{"string", `17`, "17"},
		{"json", `"a"`, `"a"`},
		{"bytes", `"/+8="`, "\xff\xef"},
		{"bytes", `"_-8"`, "\xff\xef"},
		{"int", `-2`, "\xff\xff\xff\xfe"},
		{"int", `1.0e1`, "\x00\x00\x00\x0a"},
		{"long", `"9223372036854775807"`, "\x7f\xff\xff\xff\xff\xff\xff\xff"},
		{"float", `0.1`, "\x3d\xcc\xcc\xcd"},
		{"double", `"NaN"`, "\x7f\xf8\x00\x00\x00\x00\x00\x00"},
	} {
		assert.Equal(t, []byte(test[2]), mustEncode(t, newCodec(t, Options{Name: test[0]}), test[1]), test)
	}
	for _, test := range [][3]string{
		{"int", `2147483648`, "32 bits"}, {"long", `1.5`, "whole number"}, {"long", `1e999999999`, "whole number"},
		{"float", `1e39`, "32-bit"}, {"bytes", `"a b"`, "base64"}, {"bytes", `"shipped"`, "base64"}, {"bytes", `1234`, "base64"}, {"json", `{`, "JSON"},
	} {
		_, err := encode(newCodec(t, Options{Name: test[0]}), test[1])
		assertBadRecord(t, err, test[2])
	}
}

func TestNullPassesEveryCodec(t *testing.T) {
	t.Parallel()
	schemas := map[string]string{"avro": `"string"`, "protobuf": `message M {}`}
	for name := range strings.FieldsSeq("auto string json bytes int long float double avro protobuf registry") {
		c := newCodec(t, Options{Name: name, Schema: []byte(schemas[name]), Registry: new(Registry)})
		assert.Equal(t, "null", mustDecode(t, c, nil), name)
		assert.Nil(t, mustEncode(t, c, "null\n"), name)
	}
	assert.Equal(t, []byte{}, mustEncode(t, withSchema(t, "protobuf", `message M {}`), `{}`), "empty is not null")
}

func TestASchemaThatIsNoneIsNamedForWhatItIs(t *testing.T) {
	t.Parallel()
	for schema, says := range map[string]string{"{\x00}\x00": "UTF-16", "/etc/schemas/order.avsc": "_FILE"} {
		for _, name := range []string{"avro", "protobuf"} {
			_, err := New(Options{Name: name, Schema: []byte(schema)})
			assert.ErrorContains(t, err, says)
		}
	}
}

func TestAutoSendsDeepJSONAsText(t *testing.T) {
	t.Parallel()
	c := newCodec(t, Options{Name: "auto"})
	for text, embedded := range map[string]bool{
		nested("[", "", "]", maxDepth):                 true,
		nested("[", "", "]", maxDepth+1):               false,
		nested(`["]\"]",`, "0", "]", maxDepth+1):       false,
		"[" + strings.Repeat(`["[[\\"],`, 2000) + "0]": true,
		strings.Repeat("[", 20<<20):                    false,
	} {
		assert.Equal(t, embedded, mustDecode(t, c, []byte(text))[0] == '[', text[:20])
	}
}

func TestFramedDataDrawsOneHint(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	c := newCodec(t, Options{Name: "string", Key: true, Log: slog.New(slog.NewTextHandler(&log, nil))})
	mustDecode(t, c, unhex(t, "0000019426 9a3b00"))
	mustDecode(t, c, unhex(t, "ff00000001 020304050607"))
	assert.Empty(t, log.String())
	for range 3 {
		mustDecode(t, c, unhex(t, "0000000007 06616263"))
	}
	assert.Equal(t, 1, strings.Count(log.String(), "KEY_CODEC=registry"))
}

// Not parallel, since it measures what the whole process allocates.
func TestRecordsBuiltToExplode(t *testing.T) {
	doubling := `{"type":"record","name":"r","fields":[]}`
	for name := "r"; len(name) < 60; name += "r" {
		doubling = `{"type":"record","name":"r` + name + `","fields":[{"name":"a","type":` + doubling + `},{"name":"b","type":"` + name + `"}]}`
	}
	list := `{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}`
	nulls := `{"type":"array","items":"null"}`
	huge := unhex(t, "feffffffffffffff7f")
	for _, test := range []struct {
		codec, schema string
		data          []byte
		says          string
	}{
		{"avro", `"string"`, huge, "ends too soon"},
		{"avro", `"bytes"`, unhex(t, "01"), "ends too soon"},
		{"avro", nulls, huge, "out of all proportion"},
		{"avro", nulls, unhex(t, "ffffffffffffffffff01 00"), "out of all proportion"},
		{"avro", nulls, bytes.Repeat(unhex(t, "feff03"), 1000), "out of all proportion"},
		{"avro", `{"type":"map","values":"null"}`, unhex(t, "feff03"), "ends too soon"},
		{"avro", doubling, []byte{}, "out of all proportion"},
		{"avro", list, bytes.Repeat([]byte{2}, 1<<20), "nested more than"},
		{"avro", `{"type":"bytes","logicalType":"decimal","precision":9}`, append(unhex(t, "80808001"), bytes.Repeat([]byte{7}, 1<<20)...), "digits"},
		{"avro", `{"type":"bytes","logicalType":"big-decimal"}`, unhex(t, "0e 0201 feffffff0f"), "digits"},
		{"protobuf", testdata(t, "all.proto"), append([]byte{0x12}, huge...), "ends too soon"},
		{"protobuf", testdata(t, "all.proto"), nestedProto(5000, "\x1a"), "nested more than"},
		{"protobuf", testdata(t, "all.proto"), nestedProto(5000, "\x5a", "\x0a\x09/test.All\x12"), "nested more than"},
		{"protobuf", testdata(t, "old.proto"), bytes.Repeat([]byte{0x1b}, 1<<20), "ends too soon"},
	} {
		c := withSchema(t, test.codec, test.schema)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := decode(c, test.data)
		runtime.ReadMemStats(&after)
		assertBadRecord(t, err, test.says)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<20), test.says)
	}
}

func TestEachByteOfAStringIsCheckedForEscapes(t *testing.T) {
	for size := 1; size <= 25; size++ {
		for at := range size {
			for c := range 256 {
				text := bytes.Repeat([]byte("a"), size)
				text[at] = byte(c)
				if want := c >= ' ' && c < utf8.RuneSelf && c != '"' && c != '\\'; isPlain(text) != want {
					t.Fatalf("isPlain(%q) is not %v", text, want)
				}
			}
		}
	}
}

func FuzzAuto(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0.5e+7,true,null],"a":"\u00e9\ud800\n\/"}`, "[\"a\tb\"]", `[01]`, `[1,]`, `["\u12"]`, "[\"\xc3\"]", ` [] x`,
		"plain text that is longer than the short path takes", "\x7f\u2028", `["0123456789abcdef\"x"]`,
		// go-json ends its input with NUL, scans long strings in blocks, and has other code for more than 64 levels.
		"{}\x00", "{}\x00{}", "[\"\x00\"]", `["` + strings.Repeat("x", 200) + "\n\"]", `["` + strings.Repeat(`x\\`, 70) + `"]`,
		strings.Repeat(`{"a":[`, 70) + `-1.5e3,"\u00e9",false` + strings.Repeat("]}", 70), strings.Repeat(`{"a":[`, 70) + strings.Repeat("}]", 70),
	} {
		f.Add([]byte(seed))
	}
	c := newCodec(f, Options{Name: "auto"})
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > 2*maxDepth {
			t.Skip()
		}
		valid := json.Valid(data) && utf8.Valid(data)
		require.Equal(t, valid, IsJSON(data))
		out, as, err := c.AppendJSON(t.Context(), nil, append([]byte{}, data...), "orders", headers(nil))
		require.NoError(t, err)
		require.Equal(t, !utf8.Valid(data) || bytes.Contains(data, []byte{0}), as.IsBase64)
		if document := TrimByteOrderMark(data); isDocument(document) {
			data, valid = document, json.Valid(document)
		}
		var text string
		var binary []byte
		switch {
		case valid && strings.Contains("{[", string(bytes.TrimSpace(data)[:1])):
			text = string(out)
		case as.IsBase64:
			require.NoError(t, json.Unmarshal(out, &binary))
			text = string(binary)
		default:
			require.NoError(t, json.Unmarshal(out, &text))
		}
		require.Equal(t, string(data), text)
	})
}
