package mapping

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"kafkapush/codec"
	"kafkapush/proxy/config"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

var orders = record.TopicPartition{Topic: "orders", Partition: 3}

func load(t testing.TB, settings ...string) (*Mapper, error) {
	cfg, _, err := config.LoadGroup(append(settings, "KAFKA_BROKERS=kafka", "KAFKA_GROUP=g"))
	require.NoError(t, err)
	key, err := codec.New(codec.Options{Name: cfg.Codecs.Key.Name, Key: true})
	require.NoError(t, err)
	value, err := codec.New(codec.Options{Name: cfg.Codecs.Value.Name, Schema: []byte(cfg.Codecs.Value.Schema)})
	require.NoError(t, err)
	return New(Options{Config: cfg, Key: key, Value: value})
}

func newMapper(t testing.TB, settings ...string) *Mapper {
	m, err := load(t, settings...)
	require.NoError(t, err)
	return m
}

// outcome is what becomes of a record: "filtered", "passed", the new value, or why it is rejected.
func outcome(ctx context.Context, m *Mapper, r record.Record) string {
	switch mapped, err := m.apply(ctx, orders, &r); {
	case err != nil:
		return err.Error()
	case mapped == nil:
		return "filtered"
	case mapped.JSON == nil:
		return "passed"
	default:
		return string(mapped.JSON)
	}
}

func valued(values ...string) (records []record.Record) {
	for i, value := range values {
		records = append(records, record.Record{Offset: int64(i), Value: []byte(value)})
	}
	return records
}

func TestWhatBecomesOfARecord(t *testing.T) {
	for _, c := range [][3]string{
		{`FILTER=.value.op == "c"`, `{"op":"c"}`, "passed"},
		{`FILTER=.value.op == "c"`, `{"\u006fp":"\u0063"}`, "passed"},
		{`FILTER=.value.op == "c"`, `{"op":"c","op":"u"}`, "filtered"},
		{`FILTER=.value.op`, `{}`, "filtered"},
		{`FILTER=.value.op`, `{"op":0}`, "passed"},
		{`FILTER=select(.value.op == "c")`, `{"op":"u"}`, "filtered"},
		{`FILTER=.value.items[].sku == "b"`, `{"items":[{"sku":"a"},{"sku":"b"}]}`, "passed"},
		{`FILTER=.value.id == 9007199254740993`, `{"id":9007199254740992}`, "filtered"},
		{`FILTER=.value.op == "c"`, `text`, `FILTER failed: expected an object but got: string ("text")`},
		{`FILTER=halt`, `{}`, "FILTER failed: halt error: null"},
		{`FILTER=.value.op == "c"`, "\x00\x00\x00\x00\x07avro", "FILTER reads .value, but the value is binary: set VALUE_CODEC, or test .value_base64 too"},
		{`FILTER=.value_base64 == null and .value.op == "c"`, "\xff", "filtered"},
		{`FILTER=.partition == 3`, "\xff", "passed"},

		{`TRANSFORM=.value.after`, `{"after":{"z":1.10, "a":1e999}}`, `{"z":1.10, "a":1e999}`},
		{`TRANSFORM=.value.after`, `{}`, `null`},
		{`TRANSFORM=.value | .n += 1`, `{"price":0.10000000000000000001,"n":9223372036854775807}`, `{"n":9223372036854775808,"price":0.10000000000000000001}`},
		{`TRANSFORM={text: "Order \(.value.id) <\(.topic)>"}`, `{"id":7}`, `{"text":"Order 7 <orders>"}`},
		{`TRANSFORM=[.value.a, .value.b + ""]`, `{"a":"\ud83d","b":"\ud83d"}`, "[\"\\ud83d\",\"\ufffd\"]"},
		{`TRANSFORM=[nan, 1 / 4, ("/w==" | @base64d)]`, `{}`, "[null,0.25,\"\ufffd\"]"},
		{`TRANSFORM=select(.value.ok)`, `{}`, "TRANSFORM gave no result: to leave records out, use FILTER"},
		{`TRANSFORM=.value[]`, `[1,2]`, "TRANSFORM gave several results: put it in [ ] to send them as one list"},
		{`TRANSFORM=1, error("late")`, `{}`, "TRANSFORM failed: error: late"},

		{`FILTER=try (repeat(false)) catch true`, `{}`, "FILTER failed: it ran for too long"},
		{`TRANSFORM=def f: 1 + f; f`, `{}`, "TRANSFORM failed: it ran for too long"},
		{`TRANSFORM=[range(.value.n)]`, `{"n":1e12}`, "TRANSFORM failed: it ran for too long"},
		{`TRANSFORM=reduce range(60) as $i ("x" * 1000; [., .])`, `{}`, "TRANSFORM failed: its result is too large"},
		{`TRANSFORM=reduce range(2000) as $i (0; [.])`, `{}`, "TRANSFORM failed: its result is nested too deeply"},
		{`TRANSFORM=.value | walk(.) | length`, "[" + strings.Repeat("0,", 60_000) + "0]", "60001"},
	} {
		assert.Equal(t, c[2], outcome(t.Context(), newMapper(t, c[0]), valued(c[1])[0]), c[0])
	}
}

// Machines and objects are reused, whatever state a record leaves them in.
func TestNoRecordAffectsTheNext(t *testing.T) {
	settings := []string{
		`FILTER=.value.f[] | if . == "loop" then repeat(false) elif . == "fail" then error else . end`,
		`TRANSFORM=.value as $v | label $out | $v.t[] | if . == "fail" then error elif . == "out" then break $out else $v + {x: .} end`,
	}
	var values []string
	for f := range strings.FieldsSeq(`[] [true] [false] [false,1] [1,2,3] [1,"fail"] ["fail"] 7`) {
		for t := range strings.FieldsSeq(`[] [1] [1,2] [1,"out",2] [1,"fail"] ["fail"]`) {
			values = append(values, `{"f":`+f+`,"t":`+t+`,"k`+strconv.Itoa(len(values))+`":1}`)
		}
	}
	records, alone := valued(append(values, `{"f":["loop"]}`)...), []string(nil)
	for _, r := range records {
		alone = append(alone, outcome(t.Context(), newMapper(t, settings...), r))
	}

	m, random := newMapper(t, settings...), rand.New(rand.NewPCG(15, 2))
	for range 4 {
		for _, i := range random.Perm(len(records)) {
			require.Equal(t, alone[i], outcome(t.Context(), m, records[i]), "%s", records[i].Value)
		}
	}
}

func TestSlowStepsEndByTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := stepLimit{Context: t.Context(), most: baseSteps}
		start := time.Now()
		for limit.Done() == nil {
			time.Sleep(time.Millisecond)
		}
		assert.Equal(t, errTooLong, limit.Err())
		assert.InDelta(t, maxTime, time.Since(start), float64(time.Second))
	})
}

func TestMistakesAreRefusedAtTheStart(t *testing.T) {
	for expression, want := range map[string]string{
		`.value.op = = "c"`:         `FILTER: is not a jq expression: unexpected token "=", after 13 bytes`,
		`.value.op == c`:            "needs double quotes",
		`.op == "c"`:                `no member "op"`,
		`.Value.op`:                 `no member "Value"`,
		`.value.tenant == env.HOME`: "cannot read the environment",
		`$ENV.HOME`:                 "cannot read the environment",
		`input`:                     "not allowed",
		`import "a" as $a; $a`:      "cannot load module",
		`include "a"; .`:            "cannot load module",
	} {
		_, err := load(t, "FILTER="+expression)
		assert.ErrorContains(t, err, want, expression)
	}
}

func TestExpressionsAsPeopleSaveThem(t *testing.T) {
	file := filepath.Join(t.TempDir(), "transform.jq")
	require.NoError(t, os.WriteFile(file, []byte("\ufeff# The new row\r\n.value  # Debezium's\r\n| .[\"after\"]\r\n"), 0o600))
	for _, setting := range []string{"TRANSFORM_FILE=" + file, `TRANSFORM='.value["after"]'`, `TRANSFORM=".value.after"`,
		`TRANSFORM=".value[\"after\"]"`, "TRANSFORM= .value.after # the row\r", `TRANSFORM="\(.value.after)"`} {
		assert.Equal(t, `"row"`, outcome(t.Context(), newMapper(t, setting), valued(`{"after":"row"}`)[0]), setting)
	}
	assert.Nil(t, newMapper(t, `FILTER=""`, "TRANSFORM= "))
}

func TestADecodedValueIsKeptUnlessItIsFarLargerThanItsRecord(t *testing.T) {
	m := newMapper(t, "FILTER=.value != []", "VALUE_CODEC=avro", `VALUE_SCHEMA={"type":"array","items":"boolean"}`)
	records := valued("\x02\x01\x00", "\xd0\x0f"+strings.Repeat("\x00", 1001), "\x00", "\x02")

	for i := range records {
		assert.Equal(t, i == 2, m.Apply(t.Context(), orders, &records[i]))
	}

	assert.Equal(t, &record.Mapped{JSON: []byte("[true]")}, records[0].Mapped)
	assert.Nil(t, records[1].Mapped, "left to Send")
	assert.Nil(t, records[3].Mapped, "Send rejects it")
}

func TestSendMapsWhatIsLeftToIt(t *testing.T) {
	var sent []string
	send := newMapper(t, "FILTER=.value.n > 0", "TRANSFORM=.value.n").Send(func(_ context.Context, request delivery.Request) delivery.Reply {
		for _, r := range request.Records {
			sent = append(sent, string(r.Mapped.JSON))
		}
		return delivery.Reply{Sent: len(request.Records), Status: 200}
	})
	records := valued(`{"n":1}`, `{"n":2}`, `{"n":0}`, `{"n":0}`, `secret`, `{"n":3}`)
	records[1].Mapped = &record.Mapped{JSON: []byte("kept")}

	var replies []delivery.Reply
	for len(records) > 0 {
		reply := send(t.Context(), delivery.Request{TopicPartition: orders, Records: records})
		replies, records = append(replies, reply), records[reply.Sent:]
	}

	assert.Equal(t, []string{"1", "kept", "3"}, sent)
	assert.Equal(t, []delivery.Reply{
		{Sent: 2, Status: 200},
		{Sent: 2, Local: true},
		{Sent: 1, Local: true, ByExpression: true, Class: delivery.Rejected, Cause: "FILTER failed", Detail: []byte(`expected an object but got: string ("secret")`)},
		{Sent: 1, Status: 200},
	}, replies)
}

func TestAStopBlamesNoRecord(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	long := valued(strings.Repeat(" ", 1<<20)) // which allows far more steps than a millisecond takes

	reply := newMapper(t, "FILTER=repeat(false)").Send(nil)(ctx, delivery.Request{Records: long})

	assert.Equal(t, delivery.Unavailable, reply.Class)
}

func BenchmarkApply(b *testing.B) {
	const item = `{"sku":"S123456","quantity":3,"price":10.01}`
	for size, items := range map[string]int{"200B": 2, "8KB": 180} {
		value := `{"id":"0000000000012345","status":"paid","total":12.51,"items":[` + strings.Repeat(item+",", items-1) + item + `],"note":"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"}`
		for name, setting := range map[string]string{
			"filter": `FILTER=.value.total > 95`, "pick": `TRANSFORM={id: .value.id, total: .value.total, items: .value.items}`, "whole": `TRANSFORM=.value | del(.note)`,
		} {
			b.Run(name+"/"+size, func(b *testing.B) {
				m, r, ctx := newMapper(b, setting), valued(value)[0], b.Context()
				b.ReportAllocs()
				b.SetBytes(int64(len(value)))
				for b.Loop() {
					m.Apply(ctx, orders, &r)
				}
			})
		}
	}
}
