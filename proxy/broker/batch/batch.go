// Package batch reads and writes Kafka's record batches.
package batch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/record"
)

// Where the fields of a Kafka batch are. The older message formats agree as far as the magic byte.
const (
	lengthAt          = 8
	lengthEnd         = 12
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	HeaderBytes       = 61
)

// The bits of a batch's attributes.
const (
	compressionMask  = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	ErrCorrupt = errors.New("a batch in Kafka is damaged")
)

// Cut splits off the first batch, and returns the offset after it. A fetch
// may end in part of a batch, for which it returns nil.
func Cut(data []byte) (batch, rest []byte, next int64, err error) {
	if len(data) <= magicAt {
		return nil, nil, 0, nil
	}
	size := lengthEnd + int(int32(binary.BigEndian.Uint32(data[lengthAt:])))
	legacy := data[magicAt] < 2
	if size <= magicAt || !legacy && size < HeaderBytes {
		return nil, nil, 0, fmt.Errorf("%w: its length is impossible", ErrCorrupt)
	}
	if size > len(data) {
		return nil, nil, 0, nil
	}
	// The header keeps the last offset even when compaction has removed that record.
	next = int64(binary.BigEndian.Uint64(data)) + 1
	if !legacy {
		next += int64(int32(binary.BigEndian.Uint32(data[lastOffsetDeltaAt:])))
	}
	return data[:size], data[size:], next, nil
}

// Reader reads the records of one batch.
type Reader struct {
	kmsg.RecordBatch        // Records and NumRecords are what is left to read
	legacy           []byte // a message of an older format, in place of Records
	Next             int64  // the offset after the batch
}

func Open(batch []byte, next int64) (Reader, error) {
	r := Reader{Next: next}
	if batch[magicAt] < 2 {
		r.legacy = batch
		return r, nil
	}
	if r.ReadFrom(batch) != nil || r.Magic != 2 || r.NumRecords < 0 {
		return r, fmt.Errorf("%w: its header cannot be read", ErrCorrupt)
	}
	if crc32.Checksum(batch[attributesAt:], castagnoli) != uint32(r.CRC) {
		return r, fmt.Errorf("%w: its checksum is wrong", ErrCorrupt)
	}
	return r, nil
}

// Compressed reports whether the records must be unpacked before they can be read.
func (r *Reader) Compressed() bool {
	return r.legacy != nil || r.NumRecords > 0 && r.Attributes&compressionMask != 0
}

// SetPlain has the reader go on with the decompressed records.
func (r *Reader) SetPlain(records []byte) {
	r.Records, r.legacy = records, nil
	r.Attributes &^= compressionMask
}

// Read decodes the next record, of which there must be one.
func (r *Reader) Read(into *record.Record) error {
	body, next := record.Field(r.Records, 0)
	if len(body) == 0 {
		return fmt.Errorf("%w: a record is cut short", ErrCorrupt)
	}
	r.Records = r.Records[next:]
	r.NumRecords--

	timeDelta, at := record.Varint(body, 1) // after the unused attributes
	offsetDelta, at := record.Varint(body, at)
	into.Key, at = record.Field(body, at)
	into.Value, at = record.Field(body, at)
	headerCount, at := record.Varint(body, at)
	into.Headers = body[min(at, len(body)):]
	into.Offset, into.Timestamp = r.FirstOffset+offsetDelta, r.FirstTimestamp+timeDelta
	if r.Attributes&logAppendTimeBit != 0 {
		into.Timestamp = r.MaxTimestamp
	}
	if count, whole := into.Headers.Count(); at == record.Damaged || !whole || int64(count) != headerCount || into.Offset >= r.Next {
		return fmt.Errorf("%w: a record cannot be read", ErrCorrupt)
	}
	return nil
}

// AppendRecord undoes read. The batch's first offset and timestamp are already subtracted.
func AppendRecord(dst []byte, r *record.Record, offsetDelta, timeDelta int64) []byte {
	headerCount, _ := r.Headers.Count()
	size := 1 + varintLen(timeDelta) + varintLen(offsetDelta) +
		varintLen(int64(len(r.Key))) + varintLen(int64(len(r.Value))) + varintLen(int64(headerCount)) + r.Size()
	dst = append(binary.AppendVarint(dst, int64(size)), 0)
	dst = binary.AppendVarint(binary.AppendVarint(dst, timeDelta), offsetDelta)
	dst = record.AppendField(record.AppendField(dst, r.Key), r.Value)
	return append(binary.AppendVarint(dst, int64(headerCount)), r.Headers...)
}

func varintLen(v int64) int {
	var scratch [binary.MaxVarintLen64]byte
	return binary.PutVarint(scratch[:], v)
}

// Append appends a whole batch, with its length and checksum filled in.
func Append(dst []byte, batch *kmsg.RecordBatch) []byte {
	start := len(dst)
	batch.Length = int32(HeaderBytes - lengthEnd + len(batch.Records))
	dst = batch.AppendTo(dst)
	binary.BigEndian.PutUint32(dst[start+crcAt:], crc32.Checksum(dst[start+attributesAt:], castagnoli))
	return dst
}

// Aborts follows the aborted transactions through the batches of one fetch.
type Aborts struct {
	ahead []kmsg.FetchResponseTopicPartitionAbortedTransaction // not begun yet, by first offset
	open  []int64                                              // producers inside one
}

func NewAborts(listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) Aborts {
	slices.SortFunc(listed, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	return Aborts{ahead: listed}
}

// Hides reports whether a batch is a marker or was aborted. It must see every batch, in order.
func (a *Aborts) Hides(r *Reader) bool {
	for len(a.ahead) > 0 && a.ahead[0].FirstOffset < r.Next {
		a.open, a.ahead = append(a.open, a.ahead[0].ProducerID), a.ahead[1:]
	}
	if r.Attributes&controlBit == 0 {
		return r.Attributes&transactionalBit != 0 && slices.Contains(a.open, r.ProducerID)
	}
	// A marker's key is a version and a type, and type 0 is an abort.
	var marker record.Record
	if r.NumRecords > 0 && r.Read(&marker) == nil && len(marker.Key) >= 4 && binary.BigEndian.Uint16(marker.Key[2:]) == 0 {
		a.open = slices.DeleteFunc(a.open, func(producer int64) bool { return producer == r.ProducerID })
	}
	return true
}

// LeaderEpoch returns the leader epoch in which a whole batch was written.
func LeaderEpoch(batch []byte) record.LeaderEpoch {
	if batch[magicAt] < 2 {
		return record.NoLeaderEpoch
	}
	return record.LeaderEpochOf(int32(binary.BigEndian.Uint32(batch[leaderEpochAt:])))
}
