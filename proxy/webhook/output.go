package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"kafkapush/codec"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/httpclient"
	"kafkapush/proxy/record"
)

// ReadOutput returns what to store for the reply to a request whose first record
// is source, or nil for nothing. It keeps only header. An error is a *delivery.BadOutput.
type ReadOutput func(ctx context.Context, deadline time.Time, source *record.Record, header http.Header, body []byte) (delivery.Output, error)

// readWithOutput is read for REPLY_TOPIC. The body of a status such as 409,
// which only WEBHOOK_ACCEPT_STATUS accepts, is an error message and no output.
func (a *answer) readWithOutput(response *httpclient.Response, sent []record.Record) delivery.Reply {
	if class, _ := a.class(response.Status, false); class != delivery.Accepted || response.Status/100 != 2 {
		return a.read(response, sent)
	}
	err := a.readWhole(response)
	reply := a.read(response, sent)
	reply.Sent = len(sent)
	if m := a.to; err == nil && reply.Class == delivery.Accepted && len(reply.FailedOffsets) < len(sent) {
		body := a.body.Bytes()
		if verdict := m.format.verdict; verdict != nil && verdict.status == response.Status {
			body = besideVerdict(body, verdict.member)
		}
		reply.Output, err = m.ReadOutput(m.ctx, m.Deadline, &sent[0], m.withTrace(response.Header), body)
	}
	if bad, isBad := errors.AsType[*delivery.BadOutput](err); isBad {
		bad.Fail(&reply)
		reply.Detail = []byte(a.shown(bad.Detail, maxDetail))
		if a.to.Config.Log.Bodies {
			a.to.Log.Info("REPLY_TOPIC cannot take a reply", "topic", a.to.Topic, "partition", a.to.Partition, "offset", sent[0].Offset,
				"cause", reply.Cause, "detail", string(reply.Detail))
		}
	}
	return reply
}

func (a *answer) readWhole(response *httpclient.Response) error {
	if !response.HasBody() {
		return nil
	}
	limit := int64(a.to.Config.Produce.MaxBytes)
	size, err := a.body.ReadFrom(io.LimitReader(response, limit+1))
	switch encoding := response.Header.Get("Content-Encoding"); {
	case size > limit:
		return &delivery.BadOutput{Cause: fmt.Sprintf("is over PRODUCE_MAX_BYTES (%d bytes)", limit), TooBig: true}
	case err != nil:
		return &delivery.BadOutput{Cause: "was cut short, or not whole within WEBHOOK_TIMEOUT"}
	case size > 0 && encoding != "" && !strings.EqualFold(encoding, "identity"):
		return &delivery.BadOutput{Cause: "has a Content-Encoding, which was not asked for"}
	}
	return nil
}

// besideVerdict returns the "records" of a body that has the verdict's member, and any other body whole.
func besideVerdict(body []byte, member string) []byte {
	var object map[string]json.RawMessage
	_ = json.Unmarshal(codec.TrimByteOrderMark(body), &object) // what is no object has no verdict
	var records []byte
	hasVerdict := false
	for name, value := range object {
		hasVerdict = hasVerdict || strings.EqualFold(name, member)
		if strings.EqualFold(name, "records") {
			records = value
		}
	}
	if hasVerdict {
		return records
	}
	return body
}
