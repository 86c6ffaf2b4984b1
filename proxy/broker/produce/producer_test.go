package produce

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/broker/brokertest"
)

func TestRetriableCodes(t *testing.T) {
	for code, want := range map[*kerr.Error]error{
		kerr.NotEnoughReplicas: errFewReplicas, kerr.PolicyViolation: errThrottled,
		kerr.UnknownTopicOrPartition: ErrUnavailable, kerr.LeaderNotAvailable: ErrUnavailable,
		kerr.OutOfOrderSequenceNumber: ErrUnavailable, kerr.UnknownProducerID: ErrUnavailable,
		kerr.InvalidProducerEpoch: ErrUnavailable, kerr.ProducerFenced: ErrUnavailable, kerr.InvalidProducerIDMapping: ErrUnavailable,
		kerr.NotLeaderForPartition: ErrUnknownOutcome, kerr.RequestTimedOut: ErrUnknownOutcome, kerr.KafkaStorageError: ErrUnknownOutcome,
		kerr.NotEnoughReplicasAfterAppend: ErrUnknownOutcome, kerr.UnknownServerError: ErrUnknownOutcome,
	} {
		t.Run(code.Message, func(t *testing.T) {
			run(t, onePartition, func(t *testing.T, r *rig) {
				r.next(answer(code), answer(code))
				assert.Equal(t, []error{nil, nil}, errorsOf(r.writeTo(0, "a", "b")))
				assert.Len(t, r.sent(), 3, "the batch is not halved")

				r.on(answer(code))
				assert.Equal(t, want, r.write("given up"))
				assert.Less(t, len(r.sent()), 30, "retries back off")

				r.next()
				require.NoError(t, r.write("c"))
				assert.Equal(t, []string{"a", "b", "c"}, r.stored(0))
			})
		})
	}
}

func TestRefusedRecordFailsOnlyItsOwnCall(t *testing.T) {
	for code, want := range map[*kerr.Error]error{
		kerr.MessageTooLarge: ErrTooLarge, kerr.RecordListTooLarge: ErrTooLarge, kerr.InvalidRecord: ErrInvalid, kerr.CorruptMessage: ErrInvalid,
		kerr.InvalidTimestamp: ErrInvalid, kerr.UnsupportedCompressionType: ErrInvalid, kerr.InvalidTopicException: ErrInvalid,
	} {
		t.Run(code.Message, func(t *testing.T) {
			run(t, onePartition, func(t *testing.T, r *rig) {
				r.on(func(a *attempt) *kerr.Error {
					if a.store() != nil {
						return code
					}
					return nil
				})
				require.NoError(t, r.write("first"))
				before := r.start("before")
				time.AfterFunc(time.Millisecond, func() { assert.NoError(t, r.write("after")) })
				errs := errorsOf(r.writeTo(0, "a", "bad", "b"))
				time.Sleep(time.Second)

				assert.NoError(t, <-before)
				assert.NoError(t, errs[0])
				assert.ErrorIs(t, errs[1], want)
				assert.Equal(t, ErrBehindFailure, errs[2])
				assert.Equal(t, []string{"first", "before", "a", "after"}, r.stored(0))
				assert.Equal(t, "1000/0/3:after", r.sent()[len(r.sent())-1], "a refused batch uses no sequence number")
			}, "PRODUCE_LINGER=10ms")
		})
	}
}

func TestBrokersReasonIsPassedOn(t *testing.T) {
	run(t, onePartition, func(t *testing.T, r *rig) {
		brokertest.On(r.Kafka, func(c *brokertest.Call, request *kmsg.ProduceRequest, reply *kmsg.ProduceResponse) {
			r.serve(c, request, reply)
			result := &reply.Topics[0].Partitions[0]
			result.ErrorMessage = new("one record failed")
			if c.N == 0 {
				result.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{{ErrorMessage: new("it has no key")}}
			}
		})
		assert.EqualError(t, r.write("bad"), "the topic refuses the record: it has no key")
		assert.EqualError(t, r.write("bad"), "the topic refuses the record: one record failed")
	})
}

func TestDeniedWrite(t *testing.T) {
	run(t, onePartition, func(t *testing.T, r *rig) {
		r.on(answer(kerr.TopicAuthorizationFailed))
		for _, m := range r.writeTo(0, "a", "b", padded("c"), padded("d")) {
			assert.ErrorIs(t, m.Err, ErrDenied)
		}
		assert.Len(t, r.sent(), 1)
	})
}

func TestMissingTopicOrPartition(t *testing.T) {
	run(t, onePartition, func(t *testing.T, r *rig) {
		assert.ErrorIs(t, r.writeTo(1, "a")[0].Err, ErrNoPartition)
		require.NoError(t, r.write("a"))

		r.DeleteTopic("orders")
		r.on(answer(kerr.UnknownTopicOrPartition))
		assert.Equal(t, ErrNoTopic, r.write("found out by the sender"))
		assert.Equal(t, ErrNoTopic, r.write("found out by Write"))

		r.createTopic(1, 2)
		r.next()
		assert.Equal(t, []error{nil, nil}, []error{r.write("b"), r.writeTo(1, "c")[0].Err})
		assert.Equal(t, [][]string{{"b"}, {"c"}}, [][]string{r.stored(0), r.stored(1)})
	})
}

func TestWriteFollowsTheLeader(t *testing.T) {
	run(t, onePartition, func(t *testing.T, r *rig) {
		require.NoError(t, r.write("a"))
		r.MoveLeader("orders", 0, 1)
		start := time.Now()
		require.NoError(t, r.write("b"))
		assert.Less(t, time.Since(start), time.Second)

		r.Stop(1)
		time.Sleep(time.Millisecond)
		assert.Equal(t, ErrUnavailable, r.write("never sent"), "the hang-up is seen before the write")
		r.MoveLeader("orders", 0, 2)
		require.NoError(t, r.write("c"))
		assert.Equal(t, []string{"a", "b", "c"}, r.stored(0))
	})
}

func TestKeylessRecordsAvoidAFailingBroker(t *testing.T) {
	run(t, []int32{0, 1, 2}, func(t *testing.T, r *rig) {
		r.Stop(1)
		require.Error(t, r.writeTo(1, "a")[0].Err)
		assert.Equal(t, []error{nil, nil, nil, nil}, errorsOf(r.writeTo(AnyPartition, "a", "b", "c", "d")))
		assert.Len(t, r.stored(0), 2)
		assert.Len(t, r.stored(2), 2)
	})
}

func TestQuotaIsWaitedOutOnce(t *testing.T) {
	run(t, onePartition, func(t *testing.T, r *rig) {
		brokertest.On(r.Kafka, func(c *brokertest.Call, request *kmsg.ProduceRequest, reply *kmsg.ProduceResponse) {
			r.serve(c, request, reply)
			reply.ThrottleMillis = 10_000
		})
		require.NoError(t, r.write("a"))
		start := time.Now()
		assert.Equal(t, ErrUnavailable, r.write("held back"))
		assert.Contains(t, r.Troubles(), "producer_byte_rate")
		require.NoError(t, r.write("b"))
		assert.Equal(t, 10*time.Second, time.Since(start))
		assert.Equal(t, []string{"a", "b"}, r.stored(0))
	})
}

func TestNoRequestIsOverTheLimit(t *testing.T) {
	const limit = 10_000
	noise := func(size int) string {
		value := make([]byte, size)
		_, _ = rand.Read(value)
		return "~" + string(value) + "~"
	}
	for compression, takesText := range map[string]bool{"none": false, "gzip": true} {
		run(t, make([]int32, 20), func(t *testing.T, r *rig) {
			err := r.write(noise(limit))
			assert.ErrorIs(t, err, ErrTooLarge)
			assert.ErrorContains(t, err, "KAFKA_MAX_REQUEST_BYTES")
			assert.Equal(t, takesText, r.write(strings.Repeat("x", 5*limit)) == nil)

			var values []string
			for size := 0; size < limit-200; size += 97 {
				values = append(values, noise(size), noise(size/50))
			}
			assert.Equal(t, make([]error, len(values)), errorsOf(r.writeTo(AnyPartition, values...)))
			formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID(r.Config.Kafka.ClientID))
			for _, received := range brokertest.Requests[*kmsg.ProduceRequest](r.Kafka) {
				assert.LessOrEqual(t, len(formatter.AppendRequest(nil, received.Request, 0)), limit)
			}
		}, fmt.Sprint("KAFKA_MAX_REQUEST_BYTES=", limit), "PRODUCE_COMPRESSION="+compression)
	}
}

func TestKeysArePlacedAsInOtherClients(t *testing.T) {
	// Murmur2 of "abc" is 479470107 in Kafka's own tests, and its CRC-32 is 891568578.
	for partitioner, want := range map[string]int32{"murmur2": 479470107 % 11, "crc32": 891568578 % 11} {
		run(t, make([]int32, 11), func(t *testing.T, r *rig) {
			messages := []Message{{Topic: "orders", Partition: AnyPartition, Key: []byte("abc")}}
			r.producer.Write(t.Context(), messages)
			assert.Equal(t, want, messages[0].Partition, partitioner)
		}, "PRODUCE_PARTITIONER="+partitioner)
	}
}
