// Package topic stores dead letters in a Kafka topic.
package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kafkapush/proxy/broker/produce"
	"kafkapush/proxy/deadletter"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

// Writer writes dead letters to DEAD_LETTER_TOPIC.
type Writer struct {
	Name    string
	Group   string
	Timeout time.Duration // for one write

	// Both fill in each message and return by the context's deadline.
	Write           func(context.Context, []produce.Message)
	WriteCompressed func(context.Context, []produce.Message)
}

// WriteLetter is a delivery.WriteLetter.
func (w Writer) WriteLetter(ctx context.Context, letter delivery.Letter) error {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	err := w.store(ctx, w.Write, letter)
	if errors.Is(err, produce.ErrTooLarge) {
		letter.Reply.Detail = nil
		err = w.store(ctx, w.WriteCompressed, letter)
	}
	var hint string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, produce.ErrNoTopic):
		hint = "; create it"
	case errors.Is(err, produce.ErrTooLarge) && !errors.Is(err, produce.ErrOverRequestLimit):
		hint = "; raise its max.message.bytes"
	case errors.Is(err, produce.ErrInvalid) && letter.Record.Key == nil:
		hint = "; a compacted topic needs a key, so set its cleanup.policy to delete"
	}
	return fmt.Errorf("cannot write to DEAD_LETTER_TOPIC %s: %w%s", w.Name, err, hint)
}

func (w Writer) store(ctx context.Context, write func(context.Context, []produce.Message), letter delivery.Letter) error {
	headers := deadletter.Headers(w.Group, letter)
	messages := []produce.Message{{
		Topic: w.Name, Partition: produce.AnyPartition,
		// With its record's timestamp, retention could remove a letter at once.
		Timestamp: time.Now().UnixMilli(), Key: letter.Record.Key, Value: letter.Record.Value, Headers: headers,
	}}
	write(ctx, messages)
	return messages[0].Err
}

// maxCopyBytes is little enough to be written within the timeout on a slow line.
const maxCopyBytes = 256 << 10

// Copy appends stored letters to a partition again, unchanged. It returns how many leading ones it has stored.
func (w Writer) Copy(ctx context.Context, to record.TopicPartition, letters []record.Record) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	var messages []produce.Message
	for size := 0; len(messages) < len(letters) && size < maxCopyBytes; {
		letter := letters[len(messages)]
		messages, size = append(messages, produce.Message{TopicPartition: to, Record: letter}), size+letter.Size()
	}
	w.Write(ctx, messages)
	n := slices.IndexFunc(messages, func(m produce.Message) bool { return m.Err != nil })
	if n < 0 {
		return len(messages), nil
	}
	if errors.Is(messages[n].Err, produce.ErrTooLarge) {
		w.WriteCompressed(ctx, messages[n:n+1]) // as it was at first
	}
	if err := messages[n].Err; err != nil {
		return n, fmt.Errorf("cannot write to DEAD_LETTER_TOPIC %s: %w", w.Name, err)
	}
	return n + 1, nil
}
