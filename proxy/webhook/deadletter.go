package webhook

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"kafkapush/proxy/cloudevent"
	"kafkapush/proxy/config"
	"kafkapush/proxy/deadletter"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

func (c *Client) giveUp(ctx context.Context, letter delivery.Letter) error {
	request := delivery.Request{TopicPartition: letter.TopicPartition, Records: []record.Record{letter.Record}, Attempt: 1}
	reply := c.deliver(ctx, request, &letter)
	if reply.Class != delivery.Accepted || len(reply.FailedOffsets) > 0 {
		return fmt.Errorf("cannot post to DEAD_LETTER_URL %s: %s", config.ShowURL(c.endpoint.URL), reply.Cause)
	}
	return nil
}

func (c *call) addLetterHeaders() {
	for i, value := range deadletter.Facts(c.client.opts.Config.Kafka.Group, *c.letter) {
		c.headers.begin(http.CanonicalHeaderKey(deadletter.Names[i]))
		c.headers.text = cloudevent.AppendHeaderValue(c.headers.text, []byte(value))
	}
}

// addLetterExtensions says why the event was given up, as Knative does.
func (c *call) addLetterExtensions() {
	reply := &c.letter.Reply
	for _, name := range slices.Sorted(maps.Keys(reply.Extensions)) {
		if cloudevent.IsExtension([]byte(name)) {
			c.event.Set([]byte(name), []byte(reply.Extensions[name]))
		}
	}
	c.event.Set([]byte("knativeerrordest"), []byte(config.ShowURL(strings.ReplaceAll(c.client.webhook.URL, topicPlaceholder, c.Topic))))
	if reply.Status != 0 {
		c.setNumber("knativeerrorcode", int64(reply.Status))
	}
	if len(reply.Detail) > 0 {
		c.event.Set([]byte("knativeerrordata"), base64.StdEncoding.AppendEncode(nil, reply.Detail))
	}
}
