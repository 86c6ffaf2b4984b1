package main

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"strings"
	"sync"
)

// Each record carries its number once, as a mark: a tilde and eight hex digits.
// No format escapes a tilde and nothing else in a request holds one, so the
// webhook finds every record without parsing.
const blankMark = "~00000000"

// putMark writes n into the mark at the start of text.
func putMark(text []byte, n int) {
	var number [4]byte
	binary.BigEndian.PutUint32(number[:], uint32(n))
	hex.Encode(text[1:], number[:])
}

// marks yields the numbers in text, and -1 for one that is damaged.
func marks(text []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for at := bytes.IndexByte(text, '~'); at >= 0; at = bytes.IndexByte(text, '~') {
			text = text[at+1:]
			var number [4]byte
			n := -1
			if read, _ := hex.Decode(number[:], text[:min(8, len(text))]); read == len(number) {
				n = int(binary.BigEndian.Uint32(number[:]))
			}
			if !yield(n) {
				return
			}
		}
	}
}

// ledger checks that records numbered from 0 each arrive once, in rising order within their lane.
type ledger struct {
	lane func(n int) int

	mu      sync.Mutex
	seen    []bool
	latest  map[int]int // by lane
	arrived int

	repeated, reordered, damaged int
}

// newLedger expects records 0 to records-1. With a nil lane, any order will do.
func newLedger(records int, lane func(n int) int) *ledger {
	return &ledger{lane: lane, seen: make([]bool, records), latest: map[int]int{}}
}

// enter books the records that are marked in text. It returns how many they are, and the first.
func (l *ledger) enter(text []byte) (count, first int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for n := range marks(text) {
		switch {
		case n < 0 || n >= len(l.seen):
			l.damaged++
		case l.seen[n]:
			l.repeated++
		default:
			l.seen[n] = true
			l.checkOrder(n)
			if count++; count == 1 {
				first = n
			}
		}
	}
	l.arrived += count
	return count, first
}

func (l *ledger) checkOrder(n int) {
	if l.lane == nil {
		return
	}
	if lane := l.lane(n); n < l.latest[lane] {
		l.reordered++
	} else {
		l.latest[lane] = n
	}
}

func (l *ledger) damage() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.damaged++
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.arrived
}

// faults describes what went wrong, given how many records are due. It is empty if nothing did.
func (l *ledger) faults(due int) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var faults []string
	note := func(count int, what string) {
		if count > 0 {
			faults = append(faults, fmt.Sprintf("%d %s", count, what))
		}
	}
	note(due-l.arrived, "lost")
	note(l.repeated, "repeated")
	note(l.reordered, "out of order")
	note(l.damaged, "damaged")
	return strings.Join(faults, ", ")
}
