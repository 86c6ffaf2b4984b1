package redrive

import (
	"context"

	"kafkapush/proxy/broker/fetch"
	"kafkapush/proxy/deadletter"
	"kafkapush/proxy/record"
)

// maxRange is enough letters for full batches from dozens of partitions, and
// few enough that a commit's metadata can say which of them are finished.
const maxRange = 2400

const readSize = 200

// Letter is a dead letter with its place in the dead-letter topic.
type Letter struct {
	deadletter.Stored
	At       record.ID
	StoredAt int64 // its own timestamp

	headers  record.Headers // as stored, ours included
	finished bool
}

// ID names the record that the letter was.
func (l *Letter) ID() record.ID {
	return record.ID{TopicPartition: l.TopicPartition, Offset: l.Record.Offset}
}

// reader takes one partition of the dead-letter topic, a range of offsets at a time.
type reader struct {
	group   string
	log     *fetch.Partition
	skipped record.Progress // the offsets that are not wanted
	end     int64

	record.Span          // the current range
	letters     []Letter // those in it that are wanted; they borrow their bytes until the next range
	others      int64    // its records that are not the group's letters
	releases    []func()
	records     []record.Record
}

func newReader(group string, log *fetch.Partition, skipped record.Progress, end int64) *reader {
	return &reader{group: group, log: log, skipped: skipped, end: end, To: skipped.Offset, records: make([]record.Record, 0, readSize)}
}

// next reads a range, which may hold no letter, and reports false at the end or
// once ctx is done. It never waits while it holds memory, which others may need.
func (r *reader) next(ctx context.Context) bool {
	r.release()
	r.From, r.others = r.To, 0
	r.To = min(r.skipped.NextUnfinished(r.To), max(r.To, r.end))
	for read := 0; r.To < r.end && read < maxRange && ctx.Err() == nil; {
		chunk := r.log.Read(r.To, r.records[:0:min(readSize, maxRange-read)])
		if chunk.Next == r.To {
			if r.To > r.From {
				break
			}
			select {
			case <-r.log.Ready():
			case <-ctx.Done():
			}
			continue
		}
		if chunk.Release != nil {
			r.releases = append(r.releases, chunk.Release)
		}
		for _, stored := range chunk.Records {
			r.take(stored)
		}
		read, r.To = read+len(chunk.Records), min(chunk.Next, r.end)
	}
	if r.To == r.From {
		r.letters = nil // a finished partition may be held for long
	}
	return r.To > r.From
}

func (r *reader) take(from record.Record) {
	if from.Offset >= r.end || r.skipped.Finished(from.Offset) {
		return
	}
	if stored, ok := deadletter.Read(from); ok && stored.Group == r.group {
		at := record.ID{TopicPartition: r.log.TopicPartition, Offset: from.Offset}
		r.letters = append(r.letters, Letter{Stored: stored, At: at, StoredAt: from.Timestamp, headers: from.Headers})
	} else {
		r.others++
	}
}

func (r *reader) release() {
	for _, release := range r.releases {
		release()
	}
	r.letters, r.releases = r.letters[:0], r.releases[:0]
}
