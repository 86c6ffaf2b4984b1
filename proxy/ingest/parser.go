// Package ingest turns the bodies that /produce takes into messages for Kafka:
// JSON records, a bare value, or CloudEvents. It reads no socket and writes to no broker.
package ingest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"kafkapush/codec"
	"kafkapush/proxy/broker/produce"
	"kafkapush/proxy/cloudevent"
	"kafkapush/proxy/config"
	"kafkapush/proxy/record"
)

const (
	// messageCost is about what a record takes beside its bytes: a Message and a line of the answer.
	messageCost = 192
	// maxRepeats bounds, in bodies of the largest size, the copies of a request's headers in its records.
	maxRepeats = 4
)

// ErrTooLarge is wrapped by the error for a body that is over a limit.
var ErrTooLarge = errors.New("the body is larger")

// TooLarge is the error for a body over PRODUCE_MAX_BYTES.
func TooLarge(settings *config.Produce) error {
	return fmt.Errorf("%w than PRODUCE_MAX_BYTES (%d bytes)", ErrTooLarge, settings.MaxBytes)
}

// Parser reads one body at a time, and reuses its memory for the next.
// Its errors wrap those of its functions and codecs.
type Parser struct {
	Settings   *config.Produce
	Key, Value *codec.Codec
	Allow      func(topic string) error // says why a topic may not be written
	Reserve    func(bytes int) error    // is told as the messages grow, and may stop them

	// Messages is what has been read since Reset. They borrow from the body and from the Parser.
	Messages []produce.Message

	ctx       context.Context // for a codec's registry
	allowed   string          // the last topic that passed
	arena     []byte          // when it grows, the messages' bytes stay where they were
	headers   record.Headers  // of the message that is being read
	kept      [len(keptHeaders)]string
	repeated  int // bytes of the request's own that go into each record
	embedding embedding
	json      scanner
	event     cloudevent.Event
}

// Reset forgets the messages.
func (p *Parser) Reset() {
	clear(p.Messages)
	p.Messages = p.Messages[:0]
	p.arena = p.arena[:0]
	p.ctx = nil
	p.event.Reset()
}

// Footprint is about how many bytes the messages use, and how many the Parser keeps for reuse.
func (p *Parser) Footprint() (used, held int) {
	return len(p.arena) + messageCost*len(p.Messages), cap(p.arena) + messageCost*cap(p.Messages) + cap(p.headers) + p.event.Footprint()
}

// begin returns the message that each record of a body starts as.
func (p *Parser) begin(ctx context.Context, topic string, header http.Header) produce.Message {
	p.ctx, p.headers, p.repeated = ctx, p.headers[:0], 0
	p.readKeptHeaders(header)
	p.arena = slices.Grow(p.arena, 1) // not nil, so that an empty field is not taken for null
	return produce.Message{Topic: topic, Partition: produce.AnyPartition, Timestamp: time.Now().UnixMilli()}
}

// Topic returns the topic of this name, if it may be written.
func (p *Parser) Topic(name []byte) (string, error) {
	if string(name) == p.allowed && p.allowed != "" {
		return p.allowed, nil
	}
	topic := string(name)
	if !config.ValidTopic(topic) {
		return "", fmt.Errorf("%.60q is not a topic's name, which has letters, digits, dots, dashes and underscores", topic)
	}
	if err := p.Allow(topic); err != nil {
		return "", err
	}
	p.allowed = topic
	return topic, nil
}

func (p *Parser) add(m *produce.Message) error {
	count := len(p.Messages)
	if count == p.Settings.MaxRecords {
		return fmt.Errorf("%w than PRODUCE_MAX_RECORDS (%d records): send it in parts", ErrTooLarge, count)
	}
	if count*p.repeated > maxRepeats*p.Settings.MaxBytes {
		return fmt.Errorf("%w than %d times PRODUCE_MAX_BYTES once each record has the request's headers: send it in parts", ErrTooLarge, maxRepeats)
	}
	if count == cap(p.Messages) {
		p.Messages = slices.Grow(p.Messages, count) // append's smaller steps would leave four times as much garbage
	}
	m.Headers = m.Headers.Without(p.Key.NamesSchema).Without(p.Value.NamesSchema)
	p.Messages = append(p.Messages, *m)
	// Many tiny records take far more memory than their text.
	const step = 128
	if len(p.Messages)%step == 0 {
		return p.Reserve(step * (messageCost + len(m.Topic) + p.repeated))
	}
	return nil
}

// inRecord says which record an error is about.
func (p *Parser) inRecord(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("record %d: %w", len(p.Messages)+1, err)
}

// encode returns what to store in a topic for a JSON value.
func (p *Parser) encode(with *codec.Codec, topic string, value []byte) ([]byte, error) {
	out, err := with.Encode(p.ctx, p.arena, topic, value)
	if out == nil || err != nil {
		return nil, err
	}
	return p.adopt(out), nil
}

// keep returns a copy that lasts until Reset. Nil stays nil.
func (p *Parser) keep(data []byte) []byte {
	if data == nil {
		return nil
	}
	return p.adopt(append(p.arena, data...))
}

// adopt takes the arena with something appended, and returns what that is.
func (p *Parser) adopt(grown []byte) []byte {
	start := len(p.arena)
	p.arena = grown
	return slices.Clip(grown[start:])
}
