package webhook

import (
	"slices"
	"strconv"

	"kafkapush/codec"
	"kafkapush/proxy/record"
)

func (c *call) encodeBatch() (int, error) {
	c.headers.add("Content-Type", "application/json")
	c.headers.addPosition(c.TopicPartition)
	return c.writeBatch(c.Records)
}

func (c *call) writeBatch(records []record.Record) (int, error) {
	c.scratch, _ = codec.AppendText(append(c.scratch[:0], `{"topic":`...), []byte(c.Topic))
	c.scratch = strconv.AppendInt(append(c.scratch, `,"partition":`...), int64(c.Partition), 10)
	c.scratch = append(c.scratch, `,"offset":`...)
	return c.writeList(`{"records":[`, `]}`, records, len(c.scratch)+128, (*call).appendRecord)
}

// writeList makes the body a list of as many leading records as can be decoded
// and fit in BATCH_MAX_BYTES. Each is expected to grow by about overhead bytes.
func (c *call) writeList(opening, closing string, records []record.Record, overhead int,
	appendOne func(*call, []byte, *record.Record) ([]byte, error),
) (sent int, err error) {
	limit, expected := c.client.webhook.BatchMaxBytes, 0
	for i := range records {
		expected += records[i].Size() + overhead
	}
	body := append(slices.Grow(c.body[:0], min(expected, limit)), opening...)
	for ; sent < len(records); sent++ {
		r, end := &records[sent], len(body)
		if sent > 0 {
			if end+len(r.Value) > limit {
				break
			}
			body = append(body, ',')
		}
		body, err = appendOne(c, body, r)
		if sent == 0 && err != nil {
			return 0, err
		}
		if sent > 0 && (err != nil || len(body)+len(closing) > limit) {
			body = body[:end]
			break
		}
	}
	c.body = append(body, closing...)
	return sent, nil
}

// appendRecord appends one member of the batch. Scratch holds how they all start.
func (c *call) appendRecord(dst []byte, r *record.Record) ([]byte, error) {
	dst = strconv.AppendInt(append(dst, c.scratch...), r.Offset, 10)
	if hasDate(r.Timestamp) {
		dst = append(c.clock.append(append(dst, `,"timestamp":"`...), r.Timestamp), 'Z', '"')
	} else {
		// A producer that counts nanoseconds gives a year that no date parser takes.
		dst = strconv.AppendInt(append(dst, `,"timestamp":null,"timestamp_ms":`...), r.Timestamp, 10)
	}
	dst, err := c.appendDecoded(append(dst, `,"key":`...), c.client.opts.Key, r.Key, r)
	if err != nil {
		return dst, err
	}
	dst = append(dst, `,"headers":[`...)
	for name, value := range r.Headers.All() {
		if dst[len(dst)-1] != '[' {
			dst = append(dst, ',')
		}
		dst = appendText(append(dst, `{"key":`...), name)
		dst = append(appendText(append(dst, `,"value":`...), value), '}')
	}
	dst, err = c.appendDecoded(append(dst, `],"value":`...), c.client.opts.Value, r.Value, r)
	return append(dst, '}'), err
}

// appendDecoded appends the value of the member whose name dst ends with.
func (c *call) appendDecoded(dst []byte, with *codec.Codec, data []byte, r *record.Record) ([]byte, error) {
	out, isBase64, err := c.appendJSON(dst, with, data, r)
	if isBase64 {
		out = renameBase64(out, len(dst))
	}
	return out, err
}

// appendText is appendDecoded for what no codec applies to.
func appendText(dst, data []byte) []byte {
	out, isBase64 := codec.AppendText(dst, data)
	if isBase64 {
		out = renameBase64(out, len(dst))
	}
	return out
}

// renameBase64 lengthens the name of the member whose value starts at valueStart.
func renameBase64(body []byte, valueStart int) []byte {
	return slices.Insert(body, valueStart-len(`":`), []byte("_base64")...)
}
