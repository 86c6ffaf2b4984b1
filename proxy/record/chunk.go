package record

// Chunk is a stretch of a partition: every record from the offset that was
// asked for up to Next. It may have none, where there are only markers or gaps.
type Chunk struct {
	Records []Record
	Next    int64
	Release func() // gives back the records' bytes; nil with no records
}

// Span is the offsets from From up to, but not including, To.
type Span struct{ From, To int64 }

// Progress is how far a partition is finished.
type Progress struct {
	Offset int64  // the lowest offset that is not finished
	Ahead  []Span // finished beyond Offset, in ascending order
	Term   Term   // of the last record that was read; only the broker package sets it
}

// Term is Kafka's leader epoch counted from 1, so that the zero value claims nothing.
type Term int32

// NoTerm is a term that is not known.
const NoTerm Term = 0

// TermOf undoes Epoch.
func TermOf(epoch int32) Term { return Term(max(epoch, -1) + 1) }

// Epoch is the term as Kafka counts it: -1 for none.
func (t Term) Epoch() int32 { return int32(t) - 1 }
