package codec

import (
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/sr"

	"kafkapush/proxy/backoff"
)

// retrying decodes as delivery does by default: again and again, for as long as it is an outage.
func retrying(c *Codec, data []byte) (string, error) {
	for attempt := 1; ; attempt++ {
		out, err := decode(c, data)
		if failure, ok := errors.AsType[*Error](err); !ok || !failure.Outage {
			return out, err
		}
		time.Sleep(backoff.Doubling(attempt, 100*time.Millisecond, 5*time.Second))
	}
}

// assertWaitsForReplica has the registry deny its next id for 3 s.
func assertWaitsForReplica(t *testing.T, fake *fakeRegistry, c *Codec, id int) {
	t.Helper()
	time.AfterFunc(3*time.Second, func() { fake.SeedSchema("orders-value", id, id, sr.Schema{Schema: `"int"`}) })
	_, err := decode(c, framing(id))
	assertOutage(t, err, "a replica may be behind")
	out, err := retrying(c, append(framing(id), 2))
	assert.NoError(t, err)
	assert.Equal(t, "1", out)
}

func TestANewIDThatAReplicaDeniesIsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, c := newFakeRegistry(t, Options{})
		assertWaitsForReplica(t, fake, c, 1)
		assertWaitsForReplica(t, fake, c, 2)
	})
}

func TestJunkDoesNotShortenTheWaitForANewID(t *testing.T) {
	for name, junk := range map[string]struct {
		topic string
		id    func(n int) int
	}{
		"one id, in the same topic":  {"orders", func(int) int { return 77 }},
		"many ids, in another topic": {"other", func(n int) int { return 1000 + max(n, 45) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake, c := newFakeRegistry(t, Options{})
				go func() {
					for n := range 600 {
						_, _, err := c.AppendJSON(t.Context(), nil, framing(junk.id(n)), junk.topic, headers(nil))
						assert.Error(t, err)
						time.Sleep(100 * time.Millisecond)
					}
				}()
				time.Sleep(10 * time.Second)
				for id := 1; id < 10; id++ {
					assertWaitsForReplica(t, fake, c, id)
				}
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestAThousandUnknownIDsCostOneWait(t *testing.T) {
	for _, different := range []int{1, 10, 1000} {
		synctest.Test(t, func(t *testing.T) {
			fake, c := newFakeRegistry(t, Options{})
			fake.delay.Store(int64(time.Millisecond))
			start := time.Now()
			for n := range 1000 {
				_, err := retrying(c, framing(100+n%different))
				assertBadRecord(t, err, "has no schema")
			}
			assert.Less(t, time.Since(start), replicaLag+2100*time.Millisecond, "one wait, and two requests of 1 ms for each id")
			assert.Less(t, int(fake.requests.Load()), 2*different+20)

			time.Sleep(junkGap + time.Millisecond)
			assertWaitsForReplica(t, fake, c, 1)
		})
	}
}

func TestAnUnknownIDIsAskedForAgainAndPushesNoSchemaOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, c := newFakeRegistry(t, Options{})
		data := append(framing(1), 2)
		_, err := retrying(c, data)
		assertBadRecord(t, err, "has no schema 1")
		fake.add(t, "orders-value", sr.TypeAvro, `"int"`)
		time.Sleep(missingAge)
		assert.Equal(t, "1", mustDecode(t, c, data))

		_, err = retrying(c, append([]byte{1}, "sixteen bytes..!"...))
		assertBadRecord(t, err, "has no schema 73697874-")
		for id := range 2 * maxCached {
			_, err := decode(c, framing(id+2))
			assertBadRecord(t, err, "has no schema")
		}
		assert.Len(t, c.opts.Registry.cache, maxCached)
		fake.status.Store(http.StatusServiceUnavailable)
		assert.Equal(t, "1", mustDecode(t, c, data), "junk pushed out a good schema")
	})
}

// A caller that waits takes up one of CONCURRENCY, so many that did would hold up the topics that need no registry.
func TestOnceTheRegistryHasHungOnlyOneCallerWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, c := newFakeRegistry(t, Options{})
		data := append(fake.add(t, "orders-value", sr.TypeAvro, `"int"`), 2)
		fake.delay.Store(int64(time.Hour))
		_, err := decode(c, data)
		assertOutage(t, err, "no answer in time")

		var callers sync.WaitGroup
		var waited atomic.Int64
		for range 600 {
			time.Sleep(100 * time.Millisecond)
			callers.Go(func() {
				began := time.Now()
				_, err := decode(c, data)
				waited.Add(int64(time.Since(began)))
				assertOutage(t, err, "no answer in time")
			})
		}
		callers.Wait()
		assert.LessOrEqual(t, time.Duration(waited.Load()), time.Minute+registryTimeout)

		fake.delay.Store(int64(5 * time.Second))
		time.Sleep(outageAge)
		out, err := decode(c, data)
		assert.NoError(t, err, "a slow registry is waited for")
		assert.Equal(t, "1", out)
	})
}
