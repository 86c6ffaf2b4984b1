// Package deadletter holds the form of a dead letter, which is a stored one:
// a later version must read what this one wrote.
//
// A dead letter has the key and value of its record. Its headers are the
// record's own, untouched, and then one for each of Names, in that order.
// Position alone tells ours from the record's, which may have the same names.
package deadletter

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"kafkapush/proxy/config"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

// Names are the headers that a dead letter gains.
var Names = [...]string{
	"kafkapush-group", "kafkapush-topic", "kafkapush-partition", "kafkapush-offset",
	"kafkapush-timestamp", "kafkapush-attempts", "kafkapush-status", "kafkapush-error",
}

const (
	maxExcerpt    = 256
	beforeExcerpt = ": "
)

// Facts returns the value for each of Names.
func Facts(group string, letter delivery.Letter) [len(Names)]string {
	problem := letter.Reply.Cause
	if text := excerpt(letter.Reply.Detail); text != "" {
		problem += beforeExcerpt + text
	}
	return [...]string{
		group, letter.Topic, strconv.Itoa(int(letter.Partition)), strconv.FormatInt(letter.Record.Offset, 10),
		strconv.FormatInt(letter.Record.Timestamp, 10), strconv.Itoa(letter.Attempts), strconv.Itoa(letter.Reply.Status), problem,
	}
}

// excerpt returns the start of text as one line of printable UTF-8.
func excerpt(text []byte) string {
	words := strings.FieldsFunc(string(text[:min(len(text), maxExcerpt)]), func(r rune) bool {
		return r == ' ' || r == unicode.ReplacementChar || !unicode.IsPrint(r)
	})
	return strings.Join(words, " ")
}

// Headers returns the headers of a letter: its record's, and then ours.
func Headers(group string, letter delivery.Letter) record.Headers {
	headers := slices.Clip(letter.Record.Headers) // so that Append leaves the borrowed buffer alone
	for i, value := range Facts(group, letter) {
		headers = headers.Append(Names[i], append([]byte{}, value...))
	}
	return headers
}

// Stored is a dead letter that was read back.
type Stored struct {
	Group                 string
	record.TopicPartition               // where the record came from
	Record                record.Record // as it was there; it borrows from the dead letter
	Attempts              int
	Status                int    // 0 when no answer came
	Error                 string // the cause, and then an excerpt that may quote the record
}

// Cause is Error without its excerpt, so letters can be counted by it.
func (s Stored) Cause() string {
	cause, _, _ := strings.Cut(s.Error, beforeExcerpt)
	return cause
}

// Read undoes Headers. It reports false for a record that is not a dead
// letter. Headers that a mirroring tool has added after ours are left out.
func Read(letter record.Record) (Stored, bool) {
	start := -1
	for at := 0; at < len(letter.Headers); {
		name, valueAt := record.Field(letter.Headers, at)
		if string(name) == Names[0] {
			start = at
		}
		_, at = record.Field(letter.Headers, valueAt)
	}
	if start < 0 {
		return Stored{}, false
	}
	facts := make([]string, 0, len(Names))
	for name, value := range letter.Headers[start:].All() {
		if len(facts) == len(Names) || string(name) != Names[len(facts)] {
			break
		}
		facts = append(facts, string(value))
	}
	if len(facts) < len(Names) {
		return Stored{}, false
	}

	valid := config.ValidTopic(facts[1])
	number := func(text string, bits int) int64 {
		n, err := strconv.ParseInt(text, 10, bits)
		valid = valid && err == nil
		return n
	}
	stored := Stored{
		Group: facts[0], Topic: facts[1], Partition: int32(number(facts[2], 32)),
		Record: record.Record{
			Offset: number(facts[3], 64), Timestamp: number(facts[4], 64),
			Key: letter.Key, Value: letter.Value, Headers: letter.Headers[:start:start],
		},
		Attempts: int(number(facts[5], 32)),
		Status:   int(number(facts[6], 32)),
		Error:    facts[7],
	}
	return stored, valid && stored.Partition >= 0 && stored.Record.Offset >= 0 && stored.Record.Offset < math.MaxInt64
}
