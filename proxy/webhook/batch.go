package webhook

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"

	"kafkapush/codec"
	"kafkapush/proxy/record"
)

func (m *message) encodeBatch() (int, error) {
	m.Header.Add("Content-Type", "application/json")
	m.addPosition()
	return m.writeBatch(m.Records)
}

func (m *message) writeBatch(records []record.Record) (int, error) {
	m.startRecords()
	m.headerList = headerList{}
	return m.writeList(list{`{"records":[`, ',', `]}`, len(m.scratch) + 128}, records, (*message).appendRecord)
}

// startRecords puts in scratch how each record's object starts, up to its offset.
func (m *message) startRecords() {
	m.scratch, _ = codec.AppendText(append(m.scratch[:0], `{"topic":`...), []byte(m.Topic))
	m.scratch = strconv.AppendInt(append(m.scratch, `,"partition":`...), int64(m.Partition), 10)
	m.scratch = append(m.scratch, `,"offset":`...)
}

// list is the form of a body that holds many records.
type list struct {
	opening   string
	separator byte
	closing   string
	overhead  int // about how much each record grows
}

// writeList makes the body a list of as many leading records as can be decoded
// and fit in BATCH_MAX_BYTES.
func (m *message) writeList(form list, records []record.Record,
	appendOne func(*message, []byte, *record.Record) ([]byte, error),
) (sent int, err error) {
	limit, expected := m.Config.Webhook.BatchMaxBytes, 0
	for i := range records {
		expected += records[i].Size() + form.overhead
	}
	body := append(slices.Grow(m.Body[:0], min(expected, limit)), form.opening...)
	for ; sent < len(records); sent++ {
		r, end := &records[sent], len(body)
		if sent > 0 {
			if end+len(r.Value) > limit {
				break
			}
			body = append(body, form.separator)
		}
		body, err = appendOne(m, body, r)
		if sent == 0 && err != nil {
			return 0, err
		}
		if sent > 0 && (err != nil || len(body)+len(form.closing) > limit) {
			body = body[:end]
			break
		}
	}
	m.Body = append(body, form.closing...)
	return sent, nil
}

// appendRecord appends one member of the batch. Scratch holds how they all start.
func (m *message) appendRecord(dst []byte, r *record.Record) ([]byte, error) {
	dst = strconv.AppendInt(append(dst, m.scratch...), r.Offset, 10)
	if hasDate(r.Timestamp) {
		dst = append(m.clock.append(append(dst, `,"timestamp":"`...), r.Timestamp), 'Z', '"')
	} else {
		// A producer that counts nanoseconds gives a year that no date parser takes.
		dst = strconv.AppendInt(append(dst, `,"timestamp":null,"timestamp_ms":`...), r.Timestamp, 10)
	}
	dst, err := m.appendDecoded(append(dst, `,"key":`...), m.Key, r.Key, r)
	if err != nil {
		return dst, err
	}
	dst = m.headerList.append(append(dst, `,"headers":[`...), r.Headers)
	dst, err = m.appendDecoded(append(dst, `],"value":`...), m.Value, r.Value, r)
	return append(appendSchema(dst, m.schema), '}'), err
}

// appendSchema appends the member that says which of a registry's schemas wrote a value, if one did.
func appendSchema(dst []byte, schema *codec.SchemaRef) []byte {
	if schema == nil {
		return dst
	}
	return append(append(dst, `,"value_schema":`...), schema.JSON...)
}

// appendComma starts the next element of the JSON array that dst ends in.
func appendComma(dst []byte) []byte {
	if dst[len(dst)-1] == '[' {
		return dst
	}
	return append(dst, ',')
}

// appendDecoded appends the value of the member whose name dst ends with.
func (m *message) appendDecoded(dst []byte, with *codec.Codec, data []byte, r *record.Record) ([]byte, error) {
	out, isBase64, err := m.appendJSON(dst, with, data, r)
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

// multiStatus is how a handler of the batch format fails some records.
var multiStatus = verdict{status: http.StatusMultiStatus, member: "failed", maxBytes: maxDrain, read: failedOffsets}

var errMultiStatus = errors.New(`without {"failed":[offsets of this batch]}`)

// failedOffsets reads the body of a 207.
func failedOffsets(body []byte, _ record.TopicPartition, sent []record.Record) ([]int64, error) {
	var reply struct{ Failed json.RawMessage }
	var listed []json.Number
	if json.Unmarshal(body, &reply) != nil || json.Unmarshal(reply.Failed, &listed) != nil {
		return nil, errMultiStatus
	}
	offsets, ok := offsetsAmong(sent, listed)
	if !ok {
		return nil, errMultiStatus
	}
	return offsets, nil
}
