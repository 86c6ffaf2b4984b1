package webhook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"kafkapush/codec"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/httpclient"
	"kafkapush/proxy/record"
)

const (
	maxDetail     = 1 << 10 // as much as Knative puts in a dead letter
	maxLogged     = 4 << 10
	maxAnswer     = 16 << 10  // well past those two, so that a secret is seen whole before it is cut
	maxDrain      = 256 << 10 // past this, a new connection is cheaper
	maxAnswerTime = time.Second
	// functionError is how Lambda's Invoke API says, with a 200, that the function threw.
	functionError = "X-Amz-Function-Error"
)

// A verdict is a format's way to fail records in the body of a success.
type verdict struct {
	status   int
	member   string // of the body, which names the records that failed
	maxBytes int    // of the body, beside what grows with the batch
	// read returns the offsets that failed. An error fails them all, and ends the sentence "HTTP 207 ...".
	read func(body []byte, from record.TopicPartition, sent []record.Record) ([]int64, error)
}

// answer reads the reply to a message. The next reply reuses its memory.
type answer struct {
	*statusRules
	to   *message
	body bytes.Buffer // its start, or all of a verdict
}

// read says what a response means for the records that were sent.
func (a *answer) read(response *httpclient.Response, sent []record.Record) delivery.Reply {
	status, verdict := response.Status, a.to.format.verdict
	class, overridden := a.class(status, a.to.recordChoseType)
	reply := delivery.Reply{Class: class, Status: status}
	var problem string
	switch {
	case class == delivery.Accepted && response.Header[functionError] != nil:
		reply.Class, problem = delivery.Failed, " with "+functionError
		a.skim(response)
	case verdict != nil && status == verdict.status && class == delivery.Accepted && (!overridden || status == http.StatusOK): // to accept 200 is to say nothing new
		var err error
		if reply.FailedOffsets, err = a.readVerdict(response, sent); err != nil {
			reply.Class, problem = delivery.Failed, " "+err.Error()
		}
	default:
		a.skim(response)
	}
	if reply.Class == delivery.Accepted && len(reply.FailedOffsets) == 0 {
		return reply
	}

	reply.Cause = "HTTP " + strconv.Itoa(status) + problem
	if class == delivery.Unavailable {
		reply.Cause = withFix(reply.Cause, a.fixFor(status))
		reply.Overloaded = status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
	} else {
		reply.TooBig = status == http.StatusRequestEntityTooLarge || status == http.StatusGatewayTimeout
	}
	reply.Detail = []byte(a.shown(a.body.String(), maxDetail))
	reply.RetryAfter = retryAfter(response.Header)
	reply.Extensions = a.extensions(response.Header)
	return reply
}

// skim keeps the start of the body, and reads on so that the connection can
// be used again. The status has decided already, so an error changes nothing.
func (a *answer) skim(response *httpclient.Response) {
	if !response.HasBody() {
		return
	}
	response.Hurry(maxAnswerTime)
	if n, _ := a.body.ReadFrom(io.LimitReader(response, maxAnswer)); n == maxAnswer {
		_, _ = io.CopyN(io.Discard, response, maxDrain)
	}
}

func (a *answer) readVerdict(response *httpclient.Response, sent []record.Record) ([]int64, error) {
	_, cut := a.body.ReadFrom(io.LimitReader(response, int64(a.to.format.verdict.maxBytes+64*len(sent))))
	failed, err := a.to.format.verdict.read(codec.TrimByteOrderMark(a.body.Bytes()), a.to.TopicPartition, sent)
	if cut != nil {
		return nil, cmp.Or(err, errCutShort)
	}
	return failed, err
}

var errCutShort = errors.New("with a body that was cut short")

// offsetsAmong returns the listed offsets in order, if each is that of a record that was
// sent. If one is not, the handler probably counts in another way, so no record is safe.
func offsetsAmong(sent []record.Record, listed []json.Number) (offsets []int64, ok bool) {
	for _, text := range listed {
		offset, err := text.Int64()
		if err != nil {
			return nil, false
		}
		offsets = append(offsets, offset)
	}
	slices.Sort(offsets)
	offsets = slices.Compact(offsets)
	known := 0
	for i := range sent {
		if _, found := slices.BinarySearch(offsets, sent[i].Offset); found {
			known++
		}
	}
	return offsets, known >= len(offsets)
}

// extensions returns the Kne-* headers, which Knative adds to a dead letter.
func (a *answer) extensions(header http.Header) (found map[string]string) {
	for name, values := range header {
		if name, ok := strings.CutPrefix(name, "Kne-"); ok {
			if found == nil {
				found = map[string]string{}
			}
			found[strings.ToLower(name)] = a.shown(values[0], maxDetail)
		}
	}
	return found
}

// shown returns the start of a reply's text, without any secret of ours that it repeats.
func (a *answer) shown(text string, limit int) string {
	if text != "" {
		text = a.endpoint.Redact(text, a.to.Sent())
	}
	return strings.Clone(text[:min(len(text), limit)])
}

// retryAfter reads seconds or a date. A date is measured against the reply's
// own, since the two clocks may differ.
func retryAfter(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if text == "" {
		return 0
	}
	seconds, _ := strconv.ParseFloat(text, 64)
	if until, err := http.ParseTime(text); err == nil {
		now, err := http.ParseTime(header.Get("Date"))
		if err != nil {
			now = time.Now()
		}
		seconds = until.Sub(now).Seconds()
	}
	if seconds > 0 {
		return time.Duration(min(seconds, delivery.MaxRetryAfter.Seconds()) * float64(time.Second))
	}
	return 0
}
