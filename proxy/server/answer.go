package server

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"kafkapush/codec"
	"kafkapush/proxy/broker/produce"
	"kafkapush/proxy/ingest"
)

// refusal is an error with the status that answers it.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// refusalFor gives a status to an error from before the write.
func refusalFor(err error) *refusal {
	failure := &refusal{http.StatusBadRequest, err.Error()}
	if cause, isRefusal := errors.AsType[*refusal](err); isRefusal {
		failure.status = cause.status
	} else if cause, isCodec := errors.AsType[*codec.Error](err); isCodec && cause.Outage {
		failure.status = http.StatusServiceUnavailable
	} else if errors.Is(err, ingest.ErrTooLarge) {
		failure.status = http.StatusRequestEntityTooLarge
	} else if errors.Is(err, ingest.ErrMediaType) {
		failure.status = http.StatusUnsupportedMediaType
	}
	return failure
}

// appendJSON appends the answer, with each message's result if there are several.
func (r *refusal) appendJSON(dst []byte, messages []produce.Message) []byte {
	dst = appendString(append(dst, `{"error":`...), r.text)
	if len(messages) > 1 {
		dst = appendResults(append(dst, ','), messages)
	}
	return append(dst, '}')
}

// appendString appends a JSON string, in which bytes that are not UTF-8 are replaced.
func appendString(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}

// Up to this size net/http holds an answer until the handler has returned, and works its length out.
const bufferedBytes = 2 << 10

var jsonContentType = []string{"application/json"}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	body = append(body, '\n')
	header := w.Header()
	header["Content-Type"] = jsonContentType
	if len(body) >= bufferedBytes {
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	switch status {
	case http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	case http.StatusUnauthorized:
		header.Add("WWW-Authenticate", "Bearer")
	}
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

// outcome returns how many messages were stored, and the refusal if not all were.
func outcome(messages []produce.Message) (stored int, failure *refusal) {
	first, unknown := -1, false
	for i := range messages {
		switch err := messages[i].Err; {
		case err == nil:
			stored++
		case first < 0, errors.Is(messages[first].Err, produce.ErrBehindFailure), !unknown && statusOf(err) == http.StatusGatewayTimeout:
			first, unknown = i, statusOf(err) == http.StatusGatewayTimeout
		}
	}
	if first < 0 {
		return stored, nil
	}
	m := &messages[first]
	failure = &refusal{statusOf(m.Err), fmt.Sprintf("topic %s: %v", m.Topic, m.Err)}
	if len(messages) > 1 {
		failure.text = fmt.Sprintf("record %d, %s (%d of %d records were stored)", first+1, failure.text, stored, len(messages))
	}
	if failure.status == http.StatusServiceUnavailable && stored > 0 {
		// A caller may repeat a request that got 503 without making duplicates.
		failure.status = http.StatusGatewayTimeout
	}
	return stored, failure
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, produce.ErrNoTopic):
		return http.StatusNotFound
	case errors.Is(err, produce.ErrNoPartition), errors.Is(err, produce.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, produce.ErrDenied):
		return http.StatusForbidden
	case errors.Is(err, produce.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, produce.ErrUnavailable), errors.Is(err, produce.ErrBehindFailure):
		return http.StatusServiceUnavailable
	}
	return http.StatusGatewayTimeout
}

// appendResults appends the records member. Topics need no escaping, since their names were checked.
func appendResults(dst []byte, messages []produce.Message) []byte {
	dst = append(dst, `"records":[`...)
	if len(messages) > 0 {
		dst = slices.Grow(dst, len(messages)*(len(messages[0].Topic)+len(`{"topic":"","partition":10,"offset":1000000000},`)))
	}
	for i := range messages {
		m := &messages[i]
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(append(dst, `{"topic":"`...), m.Topic...), '"')
		if m.Partition != produce.AnyPartition {
			dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(m.Partition), 10)
		}
		if m.Err != nil {
			dst = appendString(append(dst, `,"error":`...), m.Err.Error())
		} else {
			dst = strconv.AppendInt(append(dst, `,"offset":`...), m.Offset, 10)
		}
		dst = append(dst, '}')
	}
	return append(dst, ']')
}
