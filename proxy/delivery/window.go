package delivery

import (
	"slices"
	"sync"

	"kafkapush/proxy/record"
)

// entryOverhead is about what a record costs beyond its own bytes, both in
// memory and in a request.
const entryOverhead = 160

// entry is a record that has been read and is not finished.
type entry struct {
	record.Record
	size       int
	hold       *hold  // nil while its bytes are evicted
	prev, next *entry // in the window
	lane       *lane
	behind     *entry // in the lane
	opensRun   bool   // the record before it was in another lane
	led        bool   // it has led a request that the breaker counted
	gone       bool   // compaction or retention removed it while it was evicted
}

// spareEntries holds whole lists of them, since a visit for each record would cost a twentieth of the CPU.
var spareEntries = sync.Pool{New: func() any { return new(entry) }}

func (e *entry) evicted() bool { return e.hold == nil && !e.gone }

// hold keeps a chunk's bytes for as long as an entry borrows them.
type hold struct {
	entries int
	release func()
}

// window is a partition's unfinished records, in order. Every other offset
// below end is finished, which makes its head the commit point.
type window struct {
	head, tail *entry
	spare      *entry // a list, by next
	end        int64
	finishedTo int64         // just past the highest record that was sent and finished
	inherited  []record.Span // finished by an earlier owner, and not yet passed
	bytes      int
	holds      int
	evictions  int // entries whose bytes are evicted
}

func (w *window) offset() int64 {
	if w.head != nil {
		return w.head.Offset
	}
	return w.end
}

// finishedBefore reports whether an earlier owner finished an offset. Offsets must ascend.
func (w *window) finishedBefore(offset int64) bool {
	for len(w.inherited) > 0 && w.inherited[0].To <= offset {
		w.inherited = w.inherited[1:]
	}
	if len(w.inherited) == 0 || offset < w.inherited[0].From {
		return false
	}
	w.finishedTo = max(w.finishedTo, offset+1)
	return true
}

func (w *window) add(r *record.Record, h *hold) *entry {
	e := w.spare
	if e == nil {
		e = spareEntries.Get().(*entry)
	}
	w.spare, e.next = e.next, nil
	e.Record, e.size, e.prev = *r, r.Size()+entryOverhead, w.tail
	w.attach(e, h)
	if w.tail == nil {
		w.head = e
	} else {
		w.tail.next = e
	}
	w.tail = e
	w.bytes += e.size
	return e
}

// remove finishes an entry, which must not be used again.
func (w *window) remove(e *entry) {
	if e.prev == nil {
		w.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		w.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	w.bytes -= e.size
	w.finishedTo = max(w.finishedTo, e.Offset+1)
	w.detach(e)
	*e = entry{next: w.spare}
	w.spare = e
}

// shed gives up the spare entries, for a worker that is about to wait.
func (w *window) shed() {
	if w.spare != nil {
		spareEntries.Put(w.spare)
		w.spare = nil
	}
}

func (w *window) attach(e *entry, h *hold) {
	e.hold = h
	if h.entries++; h.entries == 1 {
		w.holds++
	}
}

func (w *window) detach(e *entry) {
	if h := e.hold; h != nil {
		if h.entries--; h.entries == 0 {
			w.holds--
			h.release()
		}
	}
}

// evict gives back every record's bytes, and keeps all else about them.
func (w *window) evict() {
	for e := w.head; e != nil; e = e.next {
		if e.hold != nil {
			w.detach(e)
			e.hold, e.Key, e.Value, e.Headers = nil, nil, nil, nil
			w.evictions++
		}
	}
}

// restore gives the evicted entries from first on their bytes from a chunk that starts there.
func (w *window) restore(first *entry, chunk record.Chunk, h *hold) {
	records := chunk.Records
	for e := first; e != nil && e.Offset < chunk.Next; e = e.next {
		for len(records) > 0 && records[0].Offset < e.Offset {
			records = records[1:]
		}
		if !e.evicted() {
			continue
		}
		w.evictions--
		if e.gone = len(records) == 0 || records[0].Offset != e.Offset; !e.gone {
			e.Record = records[0]
			w.attach(e, h)
		}
	}
}

// firstEvicted returns the index of the first of some entries that lacks its bytes, or -1.
func (w *window) firstEvicted(some []*entry) int {
	if w.evictions == 0 {
		return -1
	}
	return slices.IndexFunc(some, (*entry).evicted)
}

// progress is what the next owner needs in order to repeat nothing.
func (w *window) progress() record.Progress {
	p := record.Progress{Offset: w.offset()}
	for e := w.head; e != nil; e = e.next {
		to := w.finishedTo
		if e.next != nil {
			to = min(to, e.next.Offset)
		}
		if to > e.Offset+1 {
			p.Ahead = append(p.Ahead, record.Span{From: e.Offset + 1, To: to})
		}
	}
	for _, span := range w.inherited {
		if span.From = max(span.From, w.end); span.From < span.To {
			p.Ahead = append(p.Ahead, span)
		}
	}
	return p
}
