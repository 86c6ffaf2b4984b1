package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"kafkapush/proxy/broker"
	"kafkapush/proxy/record"
)

var errStartPending = errors.New("the member that has partition 0 has not committed KAFKA_START yet")

// positionFinder finds where each newly assigned partition starts: at its commit, or by an offset reset.
type positionFinder struct {
	*Consumer
	// unstarted has the topics that start at KAFKA_START, where that is not their oldest record. c.mu guards it.
	unstarted map[string][16]byte
}

// newPositionFinder decides which topics KAFKA_START is for, before this member has committed anything.
func newPositionFinder(ctx context.Context, c *Consumer) *positionFinder {
	f, settings := &positionFinder{c, map[string][16]byte{}}, &c.cluster.Settings
	metadata, err := c.cluster.MetadataAfter(ctx, time.Time{})
	if err != nil || broker.ListTime(settings.Start) == broker.OldestOffset {
		return f
	}
	var matched []record.TopicPartition
	for name := range c.subscription(metadata) {
		f.unstarted[name] = metadata.Topics[name].ID
		if !slices.Contains(settings.Topics, name) {
			matched = append(matched, metadata.PartitionsOf(name)...)
		}
	}
	for retry := (retrier{member: &c.member, subject: "reading the group's offsets"}); len(matched) > 0 && ctx.Err() == nil; {
		commits, _, err := c.coordinator.Committed(ctx, matched)
		if len(commits) > 0 {
			// The pattern has been in use, so its topics without commits appeared while no instance ran.
			maps.DeleteFunc(f.unstarted, func(name string, _ [16]byte) bool { return !slices.Contains(settings.Topics, name) })
		}
		if !retry.failed(ctx, err) {
			break
		}
	}
	return f
}

// forgetGone keeps KAFKA_START from a topic that is made again. It needs c.mu.
func (f *positionFinder) forgetGone(metadata *broker.Metadata) {
	maps.DeleteFunc(f.unstarted, func(name string, id [16]byte) bool {
		return !metadata.Topics[name].Exists() || metadata.Topics[name].ID != id
	})
}

// find positions the partitions that it can. A failure holds up only those that depend on it.
func (f *positionFinder) find(ctx context.Context) (failure error) {
	// Copies, since the states themselves need the lock.
	wanted, states := map[record.TopicPartition]partitionState{}, map[record.TopicPartition]*partitionState{}
	f.mu.Lock()
	who, unstarted, released := f.identity, maps.Clone(f.unstarted), maps.Clone(f.released)
	for id, s := range f.owned {
		if !s.positioned && !s.lost && !s.revoked() {
			wanted[id], states[id] = *s, s
		}
	}
	f.mu.Unlock()

	for name, partitions := range broker.ByTopic(slices.Collect(maps.Keys(wanted))) {
		if _, applies := unstarted[name]; !applies {
			continue
		}
		// One member chooses for all, or two would choose different ends. The
		// others step in only if it is not one of us, and so never will.
		waited := time.Since(wanted[record.TopicPartition{Topic: name, Partition: partitions[0]}].since)
		if err := f.commitStart(ctx, who, name, slices.Contains(partitions, 0) || waited > f.cluster.Settings.SessionTimeout); err != nil {
			failure = err
			maps.DeleteFunc(wanted, func(id record.TopicPartition, _ partitionState) bool { return id.Topic == name })
		}
	}
	if len(wanted) == 0 {
		return failure
	}
	commits, answered, fetchErr := f.coordinator.Committed(ctx, slices.Collect(maps.Keys(wanted)))
	var resets []record.TopicPartition
	for id, was := range wanted {
		_, found := commits[id]
		switch last, known := released[id]; {
		case !was.reset && (found || fetchErr != nil && !answered[id]):
		case !was.reset && known && last.TopicID == was.topicID && last.TopicID != [16]byte{}: // with no id, it may be another log
			f.warn(id, "the group's commit is gone, as after offsets.retention.minutes; going on from where this instance was", "offset", last.Offset)
			commits[id] = last.Progress
		default:
			delete(commits, id)
			resets = append(resets, id)
		}
	}
	oldest, listErr := f.cluster.ListOffsets(ctx, resets, broker.OldestOffset)
	if len(oldest) > 0 {
		f.Log.Info("no committed offset to go on from; starting at the oldest record", "partitions", DescribeAssignment(slices.Collect(maps.Keys(oldest))))
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	for id, s := range states {
		if s.topicID != wanted[id].topicID {
			continue
		}
		delete(f.unstarted, id.Topic) // from now on, a commit that is missing was lost
		if progress, found := commits[id]; found {
			s.progress, s.committed, s.positioned = progress, progress, true
		} else if offset, found := oldest[id]; found {
			s.progress, s.positioned, s.reset = record.Progress{Offset: offset, Note: s.progress.Note}, true, false
		}
	}
	f.commitSoon.Raise()
	f.reconcile()
	return errors.Join(failure, fetchErr, listErr)
}

// commitStart commits KAFKA_START for every partition of a topic, unless the group has a commit on any of them.
func (f *positionFinder) commitStart(ctx context.Context, who Identity, name string, ourTurn bool) error {
	metadata := f.cluster.Metadata()
	ids := metadata.PartitionsOf(name)
	switch commits, _, err := f.coordinator.Committed(ctx, ids); {
	case len(commits) > 0:
		return nil
	case err != nil:
		return err // a commit that cannot be read may be the topic's only one
	case !ourTurn:
		return errStartPending
	}
	offsets, err := f.cluster.ListOffsets(ctx, ids, broker.ListTime(f.cluster.Settings.Start))
	oldest, oldestErr := f.cluster.ListOffsets(ctx, ids, broker.OldestOffset)
	if err != nil || oldestErr != nil {
		return cmp.Or(err, oldestErr)
	}
	starts, level := map[record.TopicPartition]OffsetCommit{}, slog.LevelInfo
	var skipped []string
	for _, id := range ids {
		starts[id] = OffsetCommit{Offset: offsets[id], TopicID: metadata.Topics[name].ID}
		if oldest[id] < offsets[id] {
			skipped, level = append(skipped, fmt.Sprintf("%d:%d-%d", id.Partition, oldest[id], offsets[id]-1)), slog.LevelWarn
		}
	}
	// Before the commit, which may be stored though its answer is lost.
	f.Log.Log(ctx, level, "the group has no commit on this topic, so KAFKA_START applies", "topic", name, "skipped", cmp.Or(strings.Join(skipped, " "), "nothing"))
	_, err = f.coordinator.Commit(ctx, who, starts)
	return err
}
