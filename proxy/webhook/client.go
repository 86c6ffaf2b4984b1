// Package webhook turns records into a request, makes it, and says what the
// reply means.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"kafkapush/codec"
	"kafkapush/proxy/config"
	"kafkapush/proxy/delivery"
)

const topicPlaceholder = "{topic}"

// Options is what a Client needs.
type Options struct {
	Config *config.Config
	// Transport adds the endpoint's TLS, login and extra headers.
	Transport  http.RoundTripper
	Key, Value *codec.Codec
	Log        *slog.Logger
	// Redrive names a run of the redrive command. It marks each request, and
	// gives it an Idempotency-Key that no other run has.
	Redrive string
}

// A format fills in the call's body and its own headers. It returns how many
// leading records they hold, or why the first cannot be sent.
type format func(*call) (sent int, err error)

var formats = map[string]format{
	config.FormatBatch:            (*call).encodeBatch,
	config.FormatRaw:              (*call).encodeRaw,
	config.FormatCloudEvents:      (*call).encodeEvent,
	config.FormatCloudEventsBatch: (*call).encodeEventBatch,
}

// Client posts to one URL. It is safe for concurrent use.
type Client struct {
	opts     Options
	webhook  *config.Webhook
	endpoint *config.Endpoint
	format   format
	events   eventSettings
	signer   *signer // nil with no secret
	keySalt  string  // sets this client's Idempotency-Keys apart from another's

	templates  sync.Map // topic to *http.Request
	calls      [10]sync.Pool
	warnInBody sync.Once
}

// New returns a Client for WEBHOOK_URL.
func New(opts Options) (*Client, error) {
	c, err := newClient(opts, &opts.Config.Webhook.Endpoint, opts.Redrive)
	if err == nil && c.webhook.SigningSecret.IsSet() {
		c.signer, err = newSigner(c.webhook.SigningSecret)
	}
	return c, err
}

// NewDeadLetters returns what posts dead letters to DEAD_LETTER_URL. The
// transport must be that URL's own.
func NewDeadLetters(opts Options) (delivery.GiveUp, error) {
	c, err := newClient(opts, &opts.Config.DeadLetter.Endpoint, "dead letter "+opts.Redrive)
	if err != nil {
		return nil, err
	}
	return c.giveUp, nil
}

func newClient(opts Options, endpoint *config.Endpoint, salt string) (*Client, error) {
	c := &Client{
		opts: opts, webhook: &opts.Config.Webhook, endpoint: endpoint,
		format:  formats[opts.Config.Webhook.Format],
		events:  newEventSettings(opts.Config.CloudEvents),
		keySalt: opts.Config.Kafka.Group + "\x00" + salt + "\x00",
	}
	if c.format == nil {
		return nil, fmt.Errorf("WEBHOOK_FORMAT: no format is named %q", c.webhook.Format)
	}
	_, err := c.template("topic")
	return c, err
}

// template returns the request that all calls for a topic start from.
func (c *Client) template(topic string) (*http.Request, error) {
	if known, found := c.templates.Load(topic); found {
		return known.(*http.Request), nil
	}
	request, err := http.NewRequest(http.MethodPost, strings.ReplaceAll(c.endpoint.URL, topicPlaceholder, url.QueryEscape(topic)), nil)
	if err != nil {
		return nil, errors.New(c.endpoint.Prefix + "URL is not a URL") // err would quote it
	}
	c.templates.Store(topic, request)
	return request, nil
}

// Send is a delivery.Send.
func (c *Client) Send(ctx context.Context, request delivery.Request) delivery.Reply {
	return c.deliver(ctx, request, nil)
}

// deliver makes one attempt. No server says how much it takes in headers, so a
// record with a great deal is tried as usual first. Only if that is refused do
// its key and headers move into the body.
func (c *Client) deliver(ctx context.Context, request delivery.Request, letter *delivery.Letter) delivery.Reply {
	start := time.Now()
	reply, headersRefused := c.post(ctx, job{Request: request, letter: letter}, c.webhook.Timeout)
	if headersRefused {
		reply, _ = c.post(ctx, job{Request: request, letter: letter, inBody: true}, c.webhook.Timeout-time.Since(start))
	}
	return reply
}

// local is the reply for a request that could not be put together.
func local(err error) delivery.Reply {
	reply := delivery.Reply{Class: delivery.Unavailable, Sent: 1, Cause: err.Error()}
	if failure, isCodec := errors.AsType[*codec.Error](err); isCodec {
		reply.Cause, reply.Detail = failure.Cause, []byte(failure.Detail)
		if !failure.Outage {
			reply.Class, reply.Local = delivery.Rejected, true
		}
	}
	return reply
}
