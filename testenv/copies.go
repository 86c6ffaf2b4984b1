package testenv

import (
	"bytes"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/broker/batch"
	"kafkapush/proxy/record"
)

// ProduceCopies writes the same zstd batch to each of a topic's first partitions.
// A producer would compress every copy anew, which takes minutes under the race detector.
func (c *Cluster) ProduceCopies(topic string, partitions int, values [][]byte) {
	c.t.Helper()
	packed, sent := c.zstdBatch(values), int32(0)
	Eventually(c.t, "the leaders of "+topic+" to take a batch", func() bool {
		ctx := c.Context()
		topics, err := c.Admin.ListTopics(ctx, topic)
		require.NoError(c.t, err)
		for ; sent < int32(partitions); sent++ {
			request := kmsg.NewPtrProduceRequest()
			request.TimeoutMillis = int32(Patience.Milliseconds())
			request.Topics = []kmsg.ProduceRequestTopic{{
				Topic: topic, TopicID: topics[topic].ID,
				Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: sent, Records: packed}},
			}}
			response, err := request.RequestWith(ctx, c.Client.Broker(int(topics[topic].Partitions[sent].Leader)))
			require.NoError(c.t, err)
			err = kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
			if kerr.IsRetriable(err) {
				return false
			}
			require.NoError(c.t, err)
		}
		return true
	})
}

func (c *Cluster) zstdBatch(values [][]byte) []byte {
	var records []byte
	for i, value := range values {
		records = batch.AppendRecord(records, &record.Record{Value: value}, int64(i), 0)
	}
	zstd, err := kgo.DefaultCompressor(kgo.ZstdCompression())
	require.NoError(c.t, err)
	compressed, codec := zstd.Compress(new(bytes.Buffer), records)
	now := time.Now().UnixMilli()
	return batch.Append(nil, &kmsg.RecordBatch{
		Magic: 2, Attributes: int16(codec), FirstTimestamp: now, MaxTimestamp: now,
		PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		LastOffsetDelta: int32(len(values) - 1), NumRecords: int32(len(values)), Records: compressed,
	})
}
