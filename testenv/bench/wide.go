package main

import "time"

// wideRows each change one thing from the first, so that a cliff stands out in the cost per record or per byte.
var wideRows = []row{
	{name: "usual: 200 B of JSON, 2 headers, 12 partitions", data: usual},

	{name: "size 20 B", data: shape{records: 1_500_000, size: 20, headers: 2}},
	{name: "size 2 KB", data: shape{records: 120_000, size: 2000, headers: 2}},
	{name: "size 64 KB", data: shape{records: 4000, size: 64_000, headers: 2}},
	{name: "size 900 KB", data: shape{records: 300, size: 900_000, headers: 2}},
	{name: "accented JSON 200 B", data: encoded(asAccented, 200)},
	{name: "accented JSON 8 KB", data: encoded(asAccented, 8000)},
	{name: "text 200 B", data: encoded(asText, 200)},
	{name: "text 64 KB", data: encoded(asText, 64_000)},
	{name: "binary 200 B", data: encoded(asBinary, 200)},
	{name: "binary 900 KB", data: encoded(asBinary, 900_000)},

	{name: "headers 0", data: shape{records: 800_000}},
	{name: "headers 20, one with an id", data: shape{records: 400_000, headers: 20, ownHeader: true}},

	{name: "one record per Kafka batch", data: shape{records: 200_000, headers: 2, kafkaBatch: 512}},
	{name: "compression gzip", data: compressed("gzip")},
	{name: "compression snappy", data: compressed("snappy")},
	{name: "compression lz4", data: compressed("lz4")},
	{name: "compression zstd", data: compressed("zstd")},

	{name: "partitions 1", data: shape{records: 800_000, headers: 2, partitions: 1}},
	{name: "partitions 100", data: shape{records: 800_000, headers: 2, partitions: 100}},
	{name: "partitions 1,000", data: shape{records: 800_000, headers: 2, partitions: 1000}},

	{name: "ordering key", data: usual, env: env{"ORDERING": "key"}},
	{name: "ordering key, one hot key", data: shape{records: 600_000, headers: 2, hotKey: true}, env: env{"ORDERING": "key"}},
	{name: "ordering key, one hot key, raw", data: shape{records: 50_000, headers: 2, hotKey: true}, env: env{"ORDERING": "key", "WEBHOOK_FORMAT": "raw"}},
	{name: "ordering none", data: usual, env: env{"ORDERING": "none"}},

	{name: "webhook over TLS", data: usual, hook: hookOptions{tls: true}},
	{name: "webhook over TLS, raw", data: few, hook: hookOptions{tls: true}, env: env{"WEBHOOK_FORMAT": "raw"}},
	{name: "webhook 50 ms away", data: few, hook: hookOptions{delay: 50 * time.Millisecond}},

	{name: "format batch of one", data: few, env: env{"BATCH_MAX_RECORDS": "1"}},
	{name: "format jsonl", newFeature: true, data: usual, env: env{"WEBHOOK_FORMAT": "jsonl"}},
	{name: "format lambda", newFeature: true, data: encoded(asJSON, 200), hook: hookOptions{base64: true}, env: env{"WEBHOOK_FORMAT": "lambda"}},
	{name: "format raw", data: few, env: env{"WEBHOOK_FORMAT": "raw"}},
	{name: "format cloudevents", data: few, env: env{"WEBHOOK_FORMAT": "cloudevents"}},
	{name: "format cloudevents-batch", data: usual, env: env{"WEBHOOK_FORMAT": "cloudevents-batch"}},

	{name: "codec string", data: usual, env: env{"VALUE_CODEC": "string"}},
	{name: "codec json", data: usual, env: env{"VALUE_CODEC": "json"}},
	{name: "codec bytes", data: encoded(asBinary, 200), env: env{"VALUE_CODEC": "bytes"}},
	{name: "codec int", data: encoded(asBinary, 4), env: env{"VALUE_CODEC": "int"}},
	{name: "codec float", data: encoded(asBinary, 4), env: env{"VALUE_CODEC": "float"}},
	{name: "codec long", data: encoded(asBinary, 8), env: env{"VALUE_CODEC": "long"}},
	{name: "codec double", data: encoded(asBinary, 8), env: env{"VALUE_CODEC": "double"}},
	{name: "codec avro", data: encoded(asAvro, 200)},
	{name: "codec protobuf", data: encoded(asProtobuf, 200)},
	{name: "codec registry Avro", data: encoded(registryAvro, 200)},
	{name: "codec registry Protobuf", data: encoded(registryProtobuf, 200)},
	{name: "codec registry JSON Schema", data: encoded(registryJSON, 200)},
	{name: "codec Glue Avro", newFeature: true, data: encoded(glueAvro, 200)},

	{name: "filter that passes 19 in 20", newFeature: true, data: usual, above: 14.5, env: filterAbove(14.5)},
	{name: "filter that passes 1 in 900", newFeature: true, data: usual, above: 99.75, env: filterAbove(99.75)},
	{name: "filter on 8 KB", newFeature: true, data: encoded(asJSON, 8000), above: 55, env: filterAbove(55)},
	{name: "transform that removes a field", newFeature: true, data: usual, env: env{"TRANSFORM": ".value | del(.note)"}},
	{name: "transform that sums a list", newFeature: true, data: encoded(asJSON, 200), env: env{"TRANSFORM": ".value | {id, sum: ([.items[].price] | add)}"}},
	{name: "replies", newFeature: true, job: drainWithReplies, data: encoded(asJSON, 200)},
	{name: "replies, one record a request", newFeature: true, job: drainWithReplies, data: few, env: env{"BATCH_MAX_RECORDS": "1"}},
	{name: "tracing", newFeature: true, job: drainTraced, data: usual},
	{name: "tracing, one record a request", newFeature: true, job: drainTraced, data: few, env: env{"BATCH_MAX_RECORDS": "1"}},

	{name: "/produce, one record", job: produce, data: shape{records: 50_000}, load: load{callers: 64},
		sides: []side{ours, {name: "to /produce/{topic}", bareValue: true}}},
	{name: "/produce, one record, idempotence off", newFeature: true, job: produce, data: shape{records: 50_000}, load: load{callers: 64}, env: env{"PRODUCE_IDEMPOTENCE": "false"}},
	{name: "/produce, 900 KB", job: produce, data: shape{records: 300, size: 900_000}, load: load{callers: 4},
		sides: []side{ours, {name: "to /produce/{topic}", bareValue: true}}},
	{name: "/produce, 100 records", job: produce, data: shape{records: 400_000}, load: hundreds},
	{name: "/produce, 100 records, idempotence off", newFeature: true, job: produce, data: shape{records: 400_000}, load: hundreds, env: env{"PRODUCE_IDEMPOTENCE": "false"}},
	{name: "/produce, 100 records, zstd", job: produce, data: shape{records: 400_000}, load: hundreds, env: env{"PRODUCE_COMPRESSION": "zstd"}},
	{name: "/produce, 100 records, registry Avro", job: produce, data: encoded(registryAvro, 200), load: hundreds},
	{name: "/produce, 100 records, registry Protobuf", job: produce, data: encoded(registryProtobuf, 200), load: hundreds},
	{name: "/produce, 100 records, registry JSON Schema", job: produce, data: encoded(registryJSON, 200), load: hundreds},
	{name: "/produce, 8 KB, registry JSON Schema", job: produce, data: shape{records: 12_000, size: 8000, encoding: registryJSON}, load: load{callers: 16}},

	{name: "redrive", job: redrive, data: shape{records: 240_000, headers: 2}},
	{name: "dead-letters", newFeature: true, job: listDeadLetters, data: few},
	{name: "peek", newFeature: true, job: peek, data: usual, targets: []target{{metric: commandCPU}}},
}

var (
	few      = shape{records: 60_000, headers: 2}
	hundreds = load{callers: 16, perRequest: 100}
)

func encoded(as encoding, size int) shape {
	return shape{records: min(600_000, 250_000_000/size), size: size, headers: 2, encoding: as}
}

func compressed(with string) shape { return shape{records: 600_000, headers: 2, compression: with} }
