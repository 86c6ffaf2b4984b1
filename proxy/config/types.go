package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"kafkapush/proxy/record"
)

// Start is where a new group begins. The zero Start is the earliest record.
type Start struct {
	Latest bool
	At     time.Time // the first record at or after this time, unless zero
}

// EnvDecode reads earliest, latest or an RFC 3339 time.
func (s *Start) EnvDecode(text string) error {
	switch strings.ToLower(text) {
	case "earliest":
		*s = Start{}
	case "latest":
		*s = Start{Latest: true}
	default:
		at, ok := record.ParseTime([]byte(text))
		if !ok {
			return fmt.Errorf("%q is not earliest, latest or a time with its zone, such as 2027-01-02T10:00:00Z", text)
		}
		*s = Start{At: at.UTC()}
	}
	return nil
}

// Statuses is a list of HTTP statuses.
type Statuses []int

// EnvDecode reads a list such as 409,502-504,3xx.
func (s *Statuses) EnvDecode(text string) error {
	for _, item := range splitList(text) {
		first, last, isRange := strings.Cut(item, "-")
		if class, isClass := strings.CutSuffix(strings.ToLower(item), "xx"); isClass {
			first, last = class+"00", class+"99"
		} else if !isRange {
			last = first
		}
		from, _ := strconv.Atoi(strings.TrimSpace(first))
		to, _ := strconv.Atoi(strings.TrimSpace(last))
		if from < 200 || to > 599 || from > to {
			return fmt.Errorf("%q is not a status from 200 to 599, or a range such as 502-504", item)
		}
		for status := from; status <= to; status++ {
			*s = append(*s, status)
		}
	}
	return nil
}

// RecordIDs is a list of records.
type RecordIDs []record.ID

// EnvDecode reads a list such as orders:3:41,orders:0:7.
func (r *RecordIDs) EnvDecode(text string) error {
	for _, item := range splitList(text) {
		topic, rest, _ := strings.Cut(item, ":")
		partitionText, offsetText, _ := strings.Cut(rest, ":")
		partition, err1 := strconv.ParseUint(partitionText, 10, 31)
		offset, err2 := strconv.ParseUint(offsetText, 10, 63)
		if !ValidTopic(topic) || err1 != nil || err2 != nil {
			return fmt.Errorf("%q is not topic:partition:offset, such as orders:3:41", item)
		}
		*r = append(*r, record.ID{Topic: topic, Partition: int32(partition), Offset: int64(offset)})
	}
	return nil
}

// Pairs is a set of named values.
type Pairs map[string]string

// EnvDecode reads a=1,b=2 or a JSON object of strings.
func (p *Pairs) EnvDecode(text string) error {
	malformed := errors.New("must be name=value with commas between, or a JSON object of strings")
	if strings.HasPrefix(text, "{") {
		if json.Unmarshal([]byte(text), p) != nil {
			return malformed
		}
		return nil
	}
	for _, item := range splitList(text) {
		name, value, ok := strings.Cut(item, "=")
		if !ok {
			return malformed
		}
		if *p == nil {
			*p = Pairs{}
		}
		name = strings.TrimSpace(name)
		if _, repeated := (*p)[name]; repeated {
			return errors.New("gives a name twice, and each can have only one value")
		}
		(*p)[name] = strings.TrimSpace(value)
	}
	return nil
}

// splitList returns the items between commas or line breaks, trimmed, without the empty ones.
func splitList(text string) []string {
	var items []string
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
