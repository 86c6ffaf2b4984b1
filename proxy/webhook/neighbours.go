package webhook

// The writers here keep what they made for one record, since the next mostly needs the same.

import (
	"bytes"
	"time"

	"kafkapush/proxy/record"
)

// The timestamps that RFC 3339 has a form for: the years 1 to 9999.
const (
	firstMillisecond = -62135596800000
	lastMillisecond  = 253402300799999
)

func hasDate(timestamp int64) bool {
	return firstMillisecond <= timestamp && timestamp <= lastMillisecond
}

// clock writes timestamps. Neighbouring records mostly share their second.
type clock struct {
	second int64
	prefix []byte
}

// append appends a timestamp that has a date, as 2027-01-02T10:00:00.120 with no zone.
func (c *clock) append(dst []byte, timestamp int64) []byte {
	second, milli := (timestamp-firstMillisecond)/1000, (timestamp-firstMillisecond)%1000
	if second != c.second || c.prefix == nil {
		c.second, c.prefix = second, time.UnixMilli(timestamp).UTC().AppendFormat(c.prefix[:0], "2006-01-02T15:04:05.")
	}
	return append(append(dst, c.prefix...), byte('0'+milli/100), byte('0'+milli/10%10), byte('0'+milli%10))
}

// headerList writes the headers of each record in one body. Neighbouring records often have the same, which are then copied.
type headerList struct {
	last     record.Headers
	from, to int // where the body has them
}

func (l *headerList) append(body []byte, headers record.Headers) []byte {
	if bytes.Equal(headers, l.last) {
		return append(body, body[l.from:l.to]...)
	}
	from := len(body)
	for name, value := range headers.All() {
		body = appendText(append(appendComma(body), `{"key":`...), name)
		body = append(appendText(append(body, `,"value":`...), value), '}')
	}
	*l = headerList{headers, from, len(body)}
	return body
}
