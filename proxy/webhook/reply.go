package webhook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"kafkapush/proxy/config"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

const (
	maxDetail     = 1 << 10 // as much as Knative puts in a dead letter
	maxAnswer     = 4 << 10
	maxDrain      = 256 << 10 // past this, a new connection is cheaper
	maxAnswerTime = time.Second
	maxRetryAfter = 5 * time.Minute
	// statusHeadersTooLarge is nginx's own, which some proxies pass on.
	statusHeadersTooLarge = 494
)

// class says what a status means, and whether a setting decided that.
func (c *call) class(status int) (class delivery.Class, overridden bool) {
	// The settings describe the webhook, not the dead-letter URL.
	switch webhook := c.client.webhook; {
	case c.letter != nil:
	case slices.Contains(webhook.AcceptStatus, status):
		return delivery.Accepted, true
	case slices.Contains(webhook.RejectStatus, status):
		return delivery.Rejected, true
	case slices.Contains(webhook.UnavailableStatus, status):
		return delivery.Unavailable, true
	}
	switch status / 100 {
	case 2:
		return delivery.Accepted, false
	case 3:
		return delivery.Unavailable, false
	}
	switch status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong,
		http.StatusUnprocessableEntity, http.StatusRequestHeaderFieldsTooLarge:
		return delivery.Rejected, false
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed,
		http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return delivery.Unavailable, false
	case http.StatusUnsupportedMediaType:
		// As an outage, one record's content type would hold its partition for ever.
		if !c.recordChoseType {
			return delivery.Unavailable, false
		}
	}
	return delivery.Failed, false
}

func (c *call) classResponse(response *http.Response, sent int) delivery.Reply {
	status := response.StatusCode
	class, overridden := c.class(status)
	reply := delivery.Reply{Class: class, Status: status}
	if status == http.StatusMultiStatus && !overridden && c.client.webhook.Format == config.FormatBatch {
		_, err := c.answer.ReadFrom(io.LimitReader(response.Body, int64(maxDrain+64*sent)))
		var readable bool
		if reply.FailedOffsets, readable = failedOffsets(c.answer.Bytes(), c.Records[:sent]); err != nil || !readable {
			reply.Class, reply.FailedOffsets = delivery.Failed, nil
			reply.Cause = `HTTP 207 without {"failed":[offsets of this batch]}`
			if errors.Is(context.Cause(c.ctx), context.Canceled) {
				reply.Class, reply.Cause = delivery.Unavailable, causeCancelled
			}
		}
	} else if response.ContentLength != 0 || response.Body != http.NoBody {
		c.readAnswer(response.Body)
	}
	if reply.Class == delivery.Accepted && len(reply.FailedOffsets) == 0 {
		return reply
	}

	reply.Cause = cmp.Or(reply.Cause, "HTTP "+strconv.Itoa(status))
	reply.Detail = bytes.Clone(c.answer.Bytes()[:min(c.answer.Len(), maxDetail)])
	reply.TooBig = status == http.StatusRequestEntityTooLarge && class != delivery.Unavailable
	reply.Overloaded = (status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable) && class == delivery.Unavailable
	reply.RetryAfter = retryAfter(response.Header)
	for name, values := range response.Header {
		if name, found := strings.CutPrefix(name, "Kne-"); found {
			if reply.Extensions == nil {
				reply.Extensions = map[string]string{}
			}
			reply.Extensions[strings.ToLower(name)] = values[0]
		}
	}
	return reply
}

// readAnswer keeps the start of the body, and reads on so that the connection
// can be used again. The status has decided already, so an error changes nothing.
func (c *call) readAnswer(body io.Reader) {
	if c.spent = !c.timer.Stop(); !c.spent {
		c.timer.Reset(maxAnswerTime)
	}
	if n, _ := c.answer.ReadFrom(io.LimitReader(body, maxAnswer)); n == maxAnswer {
		_, _ = io.CopyN(io.Discard, body, maxDrain)
	}
}

// failedOffsets reads the body of a 207. An offset that was not sent makes it
// unreadable: the handler probably counts in another way, so no record is safe.
func failedOffsets(body []byte, sent []record.Record) (offsets []int64, readable bool) {
	var reply struct{ Failed json.RawMessage }
	var listed []json.Number
	if json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), &reply) != nil || json.Unmarshal(reply.Failed, &listed) != nil {
		return nil, false
	}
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
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	return 0
}

const (
	causeCancelled = "the request was cancelled"
	causeBroken    = "the connection broke before a reply came"
)

// classError classes a request that got no reply. It is the record's fault
// only if the record may have reached the webhook.
func (c *call) classError(err error) delivery.Reply {
	prefix := c.client.endpoint.Prefix
	timedOut := errors.Is(context.Cause(c.ctx), errTimeout)
	switch {
	case timedOut && c.connected.Load() && !isLogin(err):
		return delivery.Reply{Class: delivery.Failed, TooBig: true, Cause: "no reply within WEBHOOK_TIMEOUT (" + c.client.webhook.Timeout.String() + ")"}
	case timedOut && !isLogin(err):
		return delivery.Reply{Class: delivery.Unavailable, Cause: "no connection within WEBHOOK_TIMEOUT (" + c.client.webhook.Timeout.String() + ")"}
	case !timedOut && c.ctx.Err() != nil:
		return delivery.Reply{Class: delivery.Unavailable, Cause: causeCancelled}
	case c.connections.Load() > 0 && !isLogin(err):
		// This holds even if resending found the port closed, as it does after a
		// record has crashed the webhook. As an outage, that would repeat for ever.
		return delivery.Reply{Class: delivery.Failed, Cause: causeBroken}
	}
	return delivery.Reply{Class: delivery.Unavailable, Cause: "cannot connect to " + prefix + "URL: " + err.Error()}
}

// isLogin reports whether err is about credentials. Those can fail after there
// was a connection: a token is renewed after a 401, and under TLS 1.3 a server
// refuses a certificate after the handshake.
func isLogin(err error) bool {
	failure, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork && failure.Op == "remote error"
}

// blamesHeaders reports whether servers refuse large headers in this way.
func blamesHeaders(reply delivery.Reply) bool {
	switch reply.Status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusRequestHeaderFieldsTooLarge, statusHeadersTooLarge:
		return reply.Class != delivery.Accepted
	}
	return reply.Cause == causeBroken
}
