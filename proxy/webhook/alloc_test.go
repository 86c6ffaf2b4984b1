//go:build !race

package webhook_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The race detector has a sync.Pool drop a quarter of what it is given, so only a plain build can count this.
func TestBatchesDoNotAllocatePerRecord(t *testing.T) {
	for _, format := range []string{"batch", "jsonl", "lambda", "cloudevents-batch"} {
		opts := options(t, "http://127.0.0.1:1", "WEBHOOK_FORMAT="+format)
		opts.Transport = nowhere{}
		client, request := newClient(t, opts), requestFor(orderRecords(500, 200)...)
		assert.Less(t, testing.AllocsPerRun(20, func() { client.Send(t.Context(), request) }), 50.0, format)
	}
}
