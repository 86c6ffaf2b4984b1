package broker

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/record"
)

// A leader that lacks the end of the log, as after an unclean election, gives
// the same offsets to new records. So before the first fetch from each new
// leader, it is asked where the last leader that we read from ended (KIP-320).

// logMark is how far a log has been read, and the term of the batch that ended there.
type logMark struct {
	offset int64
	term   record.Term
}

// termOf returns the term in which a whole batch was written.
func termOf(batch []byte) record.Term {
	if batch[magicAt] < 2 {
		return record.NoTerm
	}
	return record.TermOf(int32(binary.BigEndian.Uint32(batch[leaderEpochAt:])))
}

// truncation aborts a reader, and says where what it has read and the log now part.
type truncation logMark

func (t *truncation) Error() string {
	return fmt.Sprintf("Kafka has lost the records from offset %d on", t.offset)
}

// apply takes back what was finished at offsets that are other records' now.
func (t *truncation) apply(p record.Progress) record.Progress {
	ahead := slices.DeleteFunc(slices.Clone(p.Ahead), func(span record.Span) bool { return span.To > t.offset })
	return record.Progress{Offset: min(p.Offset, t.offset), Ahead: ahead, Term: t.term}
}

// doubts returns the mark that a leader has yet to confirm, or none.
func (s *fetchState) doubts(leaderEpoch int32) logMark {
	if leaderEpoch == s.trustedEpoch || leaderEpoch <= s.seen.term.Epoch() {
		return logMark{}
	}
	return s.seen
}

// confirm stands in for a fetch of which some partition has doubts. It answers only those.
func (l *fetchLoop) confirm() error {
	asks := map[record.TopicPartition]fetchAsk{}
	var ids []record.TopicPartition
	for _, ask := range l.asks {
		if id := ask.partition.TopicPartition; ask.doubts() {
			asks[id], ids = ask, append(ids, id)
		}
	}
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	for name, partitions := range byTopic(ids) {
		t := kmsg.OffsetForLeaderEpochRequestTopic{Topic: name}
		for _, partition := range partitions {
			ask := asks[record.TopicPartition{Topic: name, Partition: partition}]
			t.Partitions = append(t.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{
				Partition: partition, CurrentLeaderEpoch: ask.leaderEpoch, LeaderEpoch: ask.doubted.term.Epoch(),
			})
		}
		request.Topics = append(request.Topics, t)
	}
	response, err := call[*kmsg.OffsetForLeaderEpochResponse](l.ctx, l.node, request)
	if err != nil {
		return err
	}

	found := map[record.TopicPartition]error{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			id := record.TopicPartition{Topic: t.Topic, Partition: p.Partition}
			if found[id] = kerr.ErrorForCode(p.ErrorCode); p.ErrorCode == 0 && p.EndOffset >= 0 && p.EndOffset < asks[id].doubted.offset {
				found[id] = &truncation{p.EndOffset, record.TermOf(p.LeaderEpoch)}
			}
		}
	}
	// A broker that cannot tell is trusted.
	for _, id := range ids {
		l.answers = append(l.answers, fetchAnswer{id: id, oldest: -1, onlyConfirms: true, err: found[id]})
	}
	return nil
}

func (a fetchAsk) doubts() bool { return a.doubted.term != record.NoTerm }
