package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"kafkapush/testenv"
)

// narrowRuns multiplies -runs for a narrow row.
const narrowRuns = 3

// row is one piece of work, done by each of its sides.
type row struct {
	group, name string
	job         func(*trial) sample
	data        shape
	env         testenv.Env
	hook        hookOptions
	load        load
	above       float64 // only orders with a higher total pass its filter
	newFeature  bool    // the first release lacks it, so it has no baseline
	once        bool    // whatever -runs says
	narrow      bool    // the sides differ by less than the runs do, so it takes more of them

	// The first side is judged, against the best of the others that are not asides.
	sides   []side
	targets []target
}

// side is a program and its set-up. What it leaves unset comes from its row.
type side struct {
	name      string
	peer      peer // nil for kafkapush
	baseline  bool // the earlier kafkapush
	env       testenv.Env
	data      shape
	cores     int
	bareValue bool // post one value to /produce/{topic}, not records to /produce
	aside     bool // shown, but in no ratio
}

// target is how many times better than its rival the first side must be, and
// aims to be. Or it is a limit on the figure itself.
type target struct {
	metric            metric
	must, goal, limit float64
	sameRival         bool // judged against the side that is best in the first target
}

func (r row) id() string { return r.group + "/" + r.name }

// headline is the figure to show while the row runs.
func (r row) headline() metric {
	if len(r.targets) > 0 {
		return r.targets[0].metric
	}
	return nsPerRecord
}

// shapeOf returns a side's records, with the defaults filled in.
func (r row) shapeOf(s side, scale float64) shape {
	data := cmp.Or(s.data, r.data)
	data.partitions, data.keys, data.size = cmp.Or(data.partitions, 12), cmp.Or(data.keys, 48_000), cmp.Or(data.size, 200)
	data.records = max(int(float64(data.records)*scale), min(data.records, 5*data.partitions))
	return data
}

func allRows() []row {
	return slices.Concat(
		group("main", mainRows), group("codecs", codecRows), group("bad", badRows), group("ordering", orderingRows),
		group("scale", scaleRows), group("idle", idleRows), group("wide", wideRows),
		group("soak", []row{{name: "mixed load and faults", job: soak, once: true, targets: []target{{metric: peakMemory}}}}),
	)
}

// group names the rows' group. A row drains a backlog, by kafkapush alone, unless it says otherwise.
func group(name string, rows []row) []row {
	rows = slices.Clone(rows)
	for i := range rows {
		r := &rows[i]
		r.group = name
		if r.job == nil {
			r.job = drain
		}
		if r.sides == nil {
			r.sides = []side{ours}
		}
	}
	return rows
}

type env = testenv.Env

var (
	ours      = side{name: "kafkapush"}
	unbatched = side{name: "Bento", peer: bento{}}
	// The peer is given the bare value, which spares it the parsing that kafkapush does.
	peerProducer = side{name: "Bento", peer: bento{}, bareValue: true}

	single = shape{records: 300_000, headers: 2}
	long   = shape{records: 2_400_000, headers: 2}
	usual  = shape{records: 1_000_000, headers: 2}
)

var lessMemory = target{metric: peakMemory, must: 6, goal: 10, sameRival: true}

var mainRows = []row{{
	name: "batches of 500 bare values", newFeature: true, data: long, env: env{"BATCH_MAX_RECORDS": "500", "WEBHOOK_FORMAT": "jsonl"},
	sides:   []side{ours, {name: "Kafka Connect", peer: connect{}}, {name: "Camel", peer: camel{"push lines"}}, {name: "Bento", peer: bento{Batch: 500}}},
	targets: []target{{metric: perCPUSecond, must: 1.7, goal: 2.5}, lessMemory},
}, {
	name: "batches of 500, with positions", data: long, env: env{"BATCH_MAX_RECORDS": "500"},
	sides:   []side{ours, {name: "Kafka Connect", peer: connect{positions: true}}, {name: "Bento", peer: bento{Batch: 500, Envelope: true}}},
	targets: []target{{metric: perCPUSecond, must: 9, goal: 12}, lessMemory},
}, {
	name: "batches of 500, an id in a header", data: shape{records: long.records, headers: 2, ownHeader: true}, env: env{"BATCH_MAX_RECORDS": "500"},
	sides:   []side{ours, {name: "Kafka Connect", peer: connect{positions: true}}},
	targets: []target{{metric: perCPUSecond}, lessMemory},
}, {
	name: "batches of 100 × 8 KB", data: shape{records: 96_000, size: 8000, headers: 2},
	sides: []side{ours,
		{name: "Bento, envelope", peer: bento{Batch: 100, Envelope: true}},
		{name: "Bento, bare values", peer: bento{Batch: 100}, aside: true}},
	targets: []target{{metric: perCPUSecond, must: 20, goal: 25}},
}, {
	name: "one record a request", data: single, env: env{"BATCH_MAX_RECORDS": "1"},
	sides:   []side{ours, {name: "Camel", peer: camel{"push one"}}, {name: "Knative", peer: knative{}}, unbatched},
	targets: []target{{metric: perCPUSecond, must: 1.8, goal: 2.3}, lessMemory},
}, {
	name: "20 ms webhook, in order by key", data: shape{records: 72_000, headers: 2}, hook: hookOptions{delay: 20 * time.Millisecond},
	env:     env{"BATCH_MAX_RECORDS": "1", "ORDERING": "key", "CONCURRENCY": "512"},
	sides:   []side{ours, unbatched},
	targets: []target{{metric: perSecond, must: 30, goal: 40}},
}, {
	name: "produced to delivered, 1,000 a second", job: paced, narrow: true, data: shape{records: 2400, headers: 2},
	sides:   []side{ours, unbatched},
	targets: []target{{metric: medianLatency, must: 1, goal: 1.4}},
}, {
	name: "/produce, one record, 64 callers", job: produce, data: shape{records: 200_000}, load: load{callers: 64},
	sides: []side{ours,
		{name: "Knative", peer: knative{}}, {name: "Camel", peer: camel{"write one"}, bareValue: true},
		peerProducer, {name: "Bento, batching", peer: bento{Batch: 32}, bareValue: true}},
	targets: []target{{metric: perCPUSecond, must: 0.95, goal: 1.25}, lessMemory},
}, {
	name: "/produce, one caller", job: produce, data: shape{records: 12_000}, load: load{callers: 1},
	sides:   []side{ours, peerProducer},
	targets: []target{{metric: perSecond, must: 1, goal: 1.2}},
}, {
	name: "/produce, 100 records a request", job: produce, data: shape{records: 1_200_000}, load: load{callers: 16, perRequest: 100},
	sides:   []side{ours, {name: "Camel", peer: camel{"write lines"}}, {name: "Bento", peer: bento{Unpack: true}}},
	targets: []target{{metric: perCPUSecond, must: 1.8, goal: 2.5}, lessMemory},
}, {
	name: "webhook down, 400 MB in 200 partitions", job: outage, data: shape{records: 400_000, size: 1000, partitions: 200, headers: 2},
	sides:   []side{ours, {name: "Bento", peer: bento{Batch: 100}}},
	targets: []target{{metric: peakMemory, must: 3, goal: 5}},
}, {
	name: "a filter that passes 1 in 20", newFeature: true, data: usual, above: 95.5, env: filterAbove(95.5),
	// Bento filters a batch after it is made, so 2,000 leave as the same 100.
	sides:   []side{ours, {name: "Bento", peer: bento{Batch: 2000, Mapping: "root = if this.total <= 95.5 { deleted() }"}}},
	targets: []target{{metric: perCPUSecond, must: 2, goal: 4}},
}, {
	name: "a transform that picks two fields", newFeature: true, data: usual,
	env:     env{"WEBHOOK_FORMAT": "jsonl", "BATCH_MAX_RECORDS": "500", "TRANSFORM": "{id: .value.id, total: .value.total}"},
	sides:   []side{ours, {name: "Bento", peer: bento{Batch: 500, Mapping: `root = {"id": this.id, "total": this.total}`}}},
	targets: []target{{metric: perCPUSecond, must: 2, goal: 4}},
}}

func filterAbove(total float64) env {
	return env{"WEBHOOK_FORMAT": "jsonl", "FILTER": fmt.Sprint(".value.total > ", total)}
}

// The shares are one in a prime, which spreads the bad records over the partitions.
var badRows = []row{
	withBad("0.1% rejected with 422", 1_000_000, 997, 422),
	withBad("1% rejected with 422", 200_000, 101, 422),
	withBad("0.1% failing with 500", 36_000, 997, 500),
	withBad("1% failing with 500", 4800, 101, 500),
}

func withBad(name string, records, every, status int) row {
	return row{
		name: name, job: drainWithBad, newFeature: true, data: shape{records: records, headers: 2},
		hook:    hookOptions{badEvery: every, badStatus: status},
		targets: []target{{metric: perSecond}, {metric: requestsSpent}},
	}
}

var codecRows = []row{
	decoding("registry Avro, 200 B", shape{records: 1_000_000, encoding: registryAvro}),
	decoding("registry Avro, 8 KB", shape{records: 100_000, size: 8000, encoding: registryAvro}),
	decoding("registry Protobuf, 200 B", shape{records: 1_000_000, encoding: registryProtobuf}),
	decoding("registry Protobuf, 8 KB", shape{records: 60_000, size: 8000, encoding: registryProtobuf}),
}

func decoding(name string, data shape) row {
	data.headers = 2
	return row{
		name: name, data: data,
		sides:   []side{ours, {name: "Bento, bare values", peer: bento{Batch: 100}}},
		targets: []target{{metric: perCPUSecond, must: 2}},
	}
}

var orderingRows = []row{{
	name: "1 partition, 1,000 keys, 20 ms webhook", hook: hookOptions{delay: 20 * time.Millisecond}, env: env{"BATCH_MAX_RECORDS": "1"},
	sides: []side{
		{name: "by key", env: env{"ORDERING": "key"}, data: shape{records: 12_000, partitions: 1, keys: 1000, headers: 2}},
		{name: "by partition", data: shape{records: 200, partitions: 1, keys: 1000, headers: 2}}},
	targets: []target{{metric: perSecond, must: 40}},
}}

var scaleRows = []row{
	tenfold("backlog", side{data: shape{records: 10_000_000, headers: 2}}),
	tenfold("partitions", side{data: shape{records: 1_000_000, partitions: 120, headers: 2}}),
	tenfold("batch size", side{env: env{"BATCH_MAX_RECORDS": "1000"}}),
	{
		// On a machine with two cores, the second also runs the webhook and the broker, so the work is one that spares them.
		name: "two cores", data: shape{records: 80_000, size: 8000, headers: 2, encoding: registryProtobuf, compression: "gzip"},
		sides:   []side{{name: "two cores", cores: 2}, {name: "one core"}},
		targets: []target{{metric: perSecond}},
	},
}

// tenfold allows a record 1.3 times its usual cost.
func tenfold(what string, larger side) row {
	larger.name = "tenfold"
	return row{
		name: "10 × the " + what, data: usual,
		sides:   []side{larger, {name: "usual"}},
		targets: []target{{metric: nsPerRecord, must: 1 / 1.3}},
	}
}

var idleRows = []row{{
	name: "100 partitions", job: idle, data: shape{records: 100, partitions: 100, headers: 2},
	sides:   []side{ours, {name: "Bento", peer: bento{}, aside: true}},
	targets: []target{{metric: coreUsed, limit: 1}, {metric: peakMemory, limit: 35}, {metric: firstDelivery, limit: 300}},
}}
