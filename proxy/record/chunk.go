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
}
