package broker

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/segmentio/kafka-go/compress"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/record"
)

// maxUnpackedBytes is the most that one Kafka batch may unpack to.
const maxUnpackedBytes = 1 << 30

// unpacker decompresses one batch at a time, and keeps its decoders between them.
type unpacker struct {
	source  bytes.Reader
	scratch []byte
	gzip    gzip.Reader
	lz4     *lz4.Reader
	zstd    *zstd.Decoder
}

// unpack points a batch's reader at plain records, in the buffer that it returns.
func (u *unpacker) unpack(r *batchReader) (*buffer, error) {
	plain, err := u.decompress(r)
	if err != nil {
		return nil, fmt.Errorf("%w: it cannot be decompressed: %w", errCorrupt, err)
	}
	var b *buffer
	if cap(plain) > largestPooled {
		b = wrap(plain)
	} else {
		// The size is known only now, and the copy lets the buffer fit it.
		b, u.scratch = copyToBuffer(plain), plain
	}
	r.Records, r.legacy = b.bytes, nil
	r.Attributes &^= compressionMask
	return b, nil
}

func (u *unpacker) decompress(r *batchReader) (plain []byte, err error) {
	if r.legacy != nil {
		return u.convertLegacy(r)
	}
	u.source.Reset(r.Records)
	switch compress.Compression(r.Attributes & compressionMask) {
	case compress.Gzip:
		if err := u.gzip.Reset(&u.source); err != nil {
			return nil, err
		}
		return u.readAll(&u.gzip)
	case compress.Lz4:
		if u.lz4 == nil {
			u.lz4 = lz4.NewReader(nil)
		}
		u.lz4.Reset(&u.source)
		return u.readAll(u.lz4)
	case compress.Snappy:
		// Snappy cannot shrink data to under a 21st, whatever length a block declares.
		for dst, most := u.scratch, min(22*len(r.Records), maxUnpackedBytes); ; {
			if plain, err = xerial.DecodeCapped(dst, r.Records); !errors.Is(err, xerial.ErrDstTooSmall) || cap(dst) >= most {
				return plain, err
			}
			dst = make([]byte, 0, 2*max(cap(dst), len(r.Records)))
		}
	case compress.Zstd:
		if u.zstd == nil {
			if u.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxUnpackedBytes)); err != nil {
				return nil, err
			}
		}
		return u.zstd.DecodeAll(r.Records, u.scratch[:0])
	}
	return nil, errors.New("unknown compression")
}

func (u *unpacker) readAll(from io.Reader) ([]byte, error) {
	plain := bytes.NewBuffer(u.scratch[:0])
	if n, err := plain.ReadFrom(io.LimitReader(from, maxUnpackedBytes+1)); err != nil || n <= maxUnpackedBytes {
		return plain.Bytes(), err
	}
	return nil, errors.New("it is larger than 1 GiB")
}

// convertLegacy rewrites a message from before Kafka 0.11, which old topics may still hold.
func (u *unpacker) convertLegacy(r *batchReader) ([]byte, error) {
	read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
		&kmsg.FetchResponseTopicPartition{RecordBatches: r.legacy}, kgo.DefaultDecompressor(), nil)
	if read.Err == nil && len(read.Records) == 0 {
		return nil, errors.New("a message of an old format holds no record")
	}
	plain := u.scratch[:0]
	for _, old := range read.Records {
		plain = appendRecord(plain, &record.Record{Key: old.Key, Value: old.Value}, old.Offset, old.Timestamp.UnixMilli())
	}
	r.NumRecords = int32(len(read.Records))
	return plain, read.Err
}

// pack compresses the records of a batch that is to be written.
func pack(compression compress.Compression, plain []byte) ([]byte, error) {
	var packed bytes.Buffer
	w := compression.Codec().NewWriter(&packed)
	_, err := w.Write(plain)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
}
