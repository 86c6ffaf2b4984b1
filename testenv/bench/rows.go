package main

import (
	"cmp"
	"slices"
	"time"

	"kafkapush/testenv"
)

// narrowRuns multiplies -runs for a narrow row.
const narrowRuns = 7

// row is one piece of work, done by each of its sides.
type row struct {
	group, name string
	job         func(*trial) sample
	data        shape
	env         testenv.Env
	hook        hookOptions
	load        load
	once        bool // whatever -runs says
	narrow      bool // the sides differ by less than the runs do, so it takes more of them

	// The first side is judged, against the best of the others that are not asides.
	sides   []side
	targets []target
}

// side is a program and its set-up. What it leaves unset comes from its row.
type side struct {
	name      string
	peer      *bento // nil for kafkapush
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
		group("main", mainRows), group("codecs", codecRows), group("ordering", orderingRows),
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
	unbatched = side{name: "Bento", peer: &bento{}}
	// The peer is given the bare value, which spares it the parsing that kafkapush does.
	peerProducer = side{name: "Bento", peer: &bento{}, bareValue: true}

	single = shape{records: 150_000, headers: 2}
	usual  = shape{records: 1_000_000, headers: 2}
)

var mainRows = []row{{
	name: "batches of 500 × 200 B", data: shape{records: 2_400_000, headers: 2}, env: env{"BATCH_MAX_RECORDS": "500"},
	sides: []side{ours,
		{name: "Bento, bare values", peer: &bento{Batch: 500}},
		{name: "Bento, envelope", peer: &bento{Batch: 500, Envelope: true}, aside: true}},
	targets: []target{{metric: perCPUSecond, must: 3, goal: 4}},
}, {
	name: "batches of 100 × 8 KB", data: shape{records: 96_000, size: 8000, headers: 2},
	sides: []side{ours,
		{name: "Bento, envelope", peer: &bento{Batch: 100, Envelope: true}},
		{name: "Bento, bare values", peer: &bento{Batch: 100}, aside: true}},
	targets: []target{{metric: perCPUSecond, must: 15, goal: 25}},
}, {
	name: "one record a request", data: single, env: env{"BATCH_MAX_RECORDS": "1"},
	sides:   []side{ours, unbatched},
	targets: []target{{metric: perCPUSecond, must: 3, goal: 5}},
}, {
	name: "20 ms webhook, in order by key", data: shape{records: 72_000, headers: 2}, hook: hookOptions{delay: 20 * time.Millisecond},
	env:     env{"BATCH_MAX_RECORDS": "1", "ORDERING": "key", "CONCURRENCY": "512"},
	sides:   []side{ours, unbatched},
	targets: []target{{metric: perSecond, must: 25, goal: 30}},
}, {
	name: "produced to delivered, 1,000 a second", job: paced, narrow: true, data: shape{records: 3600, headers: 2},
	sides:   []side{ours, unbatched},
	targets: []target{{metric: medianLatency, must: 1, goal: 1.4}},
}, {
	name: "/produce, one record, 64 callers", job: produce, data: shape{records: 100_000}, load: load{callers: 64},
	sides:   []side{ours, peerProducer, {name: "Bento, batching", peer: &bento{Batch: 32}, bareValue: true}},
	targets: []target{{metric: perCPUSecond, must: 1, goal: 1.25}},
}, {
	name: "/produce, one caller", job: produce, data: shape{records: 12_000}, load: load{callers: 1},
	sides:   []side{ours, peerProducer},
	targets: []target{{metric: perSecond, must: 1, goal: 1.2}},
}, {
	name: "/produce, 100 records a request", job: produce, data: shape{records: 800_000}, load: load{callers: 16, perRequest: 100},
	sides:   []side{ours, {name: "Bento", peer: &bento{Unpack: true}}},
	targets: []target{{metric: perCPUSecond, must: 4, goal: 8}},
}, {
	name: "webhook down, 400 MB in 200 partitions", job: outage, data: shape{records: 400_000, size: 1000, partitions: 200, headers: 2},
	sides:   []side{ours, {name: "Bento", peer: &bento{Batch: 100}}},
	targets: []target{{metric: peakMemory, must: 2, goal: 3}},
}}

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
		sides:   []side{ours, {name: "Bento, bare values", peer: &bento{Batch: 100}}},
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
	sides:   []side{ours, {name: "Bento", peer: &bento{}, aside: true}},
	targets: []target{{metric: coreUsed, limit: 1}, {metric: peakMemory, limit: 30}, {metric: firstDelivery, limit: 300}},
}}
