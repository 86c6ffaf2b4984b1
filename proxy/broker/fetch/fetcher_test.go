package fetch

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABacklogIsAskedForInWholeBatches(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start("KAFKA_PARTITION_FETCH_MAX_BYTES=250000")
		r.Fetcher.mu.Lock()
		defer r.Fetcher.mu.Unlock()
		r.partitions[orders0] = nil
		defer clear(r.partitions)
		for batchBytes, want := range map[int]int{0: 250_000, 160: 249_930, 128_000: 136_000, 125_000: 250_000, 900_000: 900_000} {
			assert.Equal(t, want, r.share(&Partition{behind: true, batchBytes: batchBytes}), "batches of %d bytes", batchBytes)
		}
	})
}
