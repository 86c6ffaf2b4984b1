package codec

import (
	"errors"
	"fmt"
	"math/big"
	"strings"
	"time"
)

// clock is a way to count time in an integer, and its form in RFC 3339.
type clock struct {
	form   clockForm
	digits int // of a second, that one tick has
}

type clockForm uint8

const (
	instant      clockForm = iota + 1 // 2027-01-02T10:00:00.123Z
	localTime                         // 2027-01-02T10:00:00.123
	calendarDate                      // 2027-01-02, counted in days
	timeOfDay                         // 10:00:00.123
)

const (
	secondsPerDay = 86400
	firstSecond   = -62135596800 // of the year 1
	lastSecond    = 253402300799 // of the year 9999
)

var powersOfTen = [...]int64{1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9}

// appendTime appends ticks as a JSON string, if RFC 3339 has a form for it.
func (c clock) appendTime(dst []byte, ticks int64) ([]byte, bool) {
	perSecond := powersOfTen[c.digits]
	seconds, fraction := ticks/perSecond, ticks%perSecond
	if fraction < 0 {
		seconds, fraction = seconds-1, fraction+perSecond
	}
	if c.form == calendarDate {
		seconds *= secondsPerDay // days have 32 bits
	}
	if c.form == timeOfDay && (seconds < 0 || seconds >= secondsPerDay) {
		return dst, false
	}
	return c.appendSeconds(dst, seconds, fraction)
}

func (c clock) appendSeconds(dst []byte, seconds, fraction int64) ([]byte, bool) {
	if seconds < firstSecond || seconds > lastSecond {
		return dst, false
	}
	// The time package has a quick path for this layout only.
	text := time.Unix(seconds, 0).UTC().AppendFormat(make([]byte, 0, 32), time.RFC3339)
	switch text = text[:len("2006-01-02T15:04:05")]; c.form {
	case calendarDate:
		text = text[:len(time.DateOnly)]
	case timeOfDay:
		text = text[len(time.DateOnly)+1:]
	}
	dst = appendFraction(append(append(dst, '"'), text...), fraction, c.digits)
	if c.form == instant {
		dst = append(dst, 'Z')
	}
	return append(dst, '"'), true
}

func appendFraction(dst []byte, fraction int64, digits int) []byte {
	if digits == 0 {
		return dst
	}
	dst = appendZeros(append(dst, '.'), digits)
	for i := len(dst) - 1; fraction > 0; i, fraction = i-1, fraction/10 {
		dst[i] += byte(fraction % 10)
	}
	return dst
}

var clockLayouts = [...]struct{ layout, example string }{
	instant:      {time.RFC3339, "2027-01-02T10:00:00Z"},
	localTime:    {"2006-01-02T15:04:05", "2027-01-02T10:00:00"},
	calendarDate: {time.DateOnly, "2027-01-02"},
	timeOfDay:    {time.TimeOnly, "10:00:00"},
}

func (f clockForm) parse(text string) (time.Time, error) {
	// RFC 3339 allows lower case, and a space between date and time.
	t, err := time.Parse(clockLayouts[f].layout, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	if err != nil {
		return t, fmt.Errorf("expected a time such as %q", clockLayouts[f].example)
	}
	return t, nil
}

// parse undoes appendTime. What is finer than a tick is cut off.
func (c clock) parse(text string) (int64, error) {
	t, err := c.form.parse(text)
	if err != nil {
		return 0, err
	}
	seconds := t.Unix()
	switch c.form {
	case calendarDate:
		return seconds / secondsPerDay, nil
	case timeOfDay:
		seconds = int64(t.Hour()*3600 + t.Minute()*60 + t.Second())
	}
	fraction := int64(t.Nanosecond()) / powersOfTen[9-c.digits]
	if c.digits < 9 {
		return seconds*powersOfTen[c.digits] + fraction, nil
	}
	ticks := big.NewInt(seconds)
	if ticks.Mul(ticks, big.NewInt(1e9)).Add(ticks, big.NewInt(fraction)); !ticks.IsInt64() {
		return 0, errors.New("nanoseconds reach only from 1677 to 2262")
	}
	return ticks.Int64(), nil
}
