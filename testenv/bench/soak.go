package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"kafkapush/testenv"
)

// gauge is a resource that must not grow during the soak.
type gauge struct {
	name     string
	read     func() float64
	slack    float64
	readings []float64
}

// floor is the least reading in a quarter of the run. Load and faults raise
// the readings for a moment; only a leak raises their floor.
func (g *gauge) floor(quarter int) float64 {
	count := len(g.readings)
	return slices.Min(g.readings[count*quarter/4 : count*(quarter+1)/4])
}

// grew compares the last quarter with the second, since the first is for warming up.
func (g *gauge) grew() bool { return g.floor(3) > g.floor(1)+g.slack }

// soakRun sends records round through /produce, Kafka and a webhook that is given faults.
type soakRun struct {
	*trial
	fault   atomic.Pointer[http.HandlerFunc] // answers in place of the webhook, unless nil
	sent    atomic.Int64
	pending sync.Map // the numbers of records that have not been refused or seen again
}

// soak runs a light load under one fault after another, and fails if a resource grows or a record is lost.
func soak(t *trial) sample {
	s := &soakRun{trial: t}
	topic, dead := t.freshTopic(12), t.freshTopic(1)
	relay, hook := t.cluster.Relay(), httptest.NewServer(s)
	t.Cleanup(hook.Close)
	program := t.launch(t.cluster.PushEnv(hook.URL, topic).With(t.cluster.ProduceEnv(topic), relay.Env(), env{
		"DEAD_LETTER_TOPIC": dead, "ORDERING": "key", "WEBHOOK_TIMEOUT": "1s", "BREAKER_COOLDOWN": "1s", "RETRY_MAX_DELAY": "1s",
	})).AwaitReady()

	process, err := procfs.NewProc(program.Pid())
	require.NoError(t, err)
	gauges := []*gauge{
		{name: "resident MiB", slack: 4, read: func() float64 {
			status, err := process.NewStatus()
			require.NoError(t, err)
			return mebibytes(int64(status.VmRSS))
		}},
		{name: "open files", slack: 4, read: func() float64 {
			count, err := process.FileDescriptorsLen()
			require.NoError(t, err)
			return float64(count)
		}},
		{name: "goroutines", slack: 6, read: func() float64 { return program.Metric("go_goroutines") }},
	}

	stopLoad := s.startLoad(program)
	defer stopLoad()
	// Each quarter has every fault at least once, and each fault is followed by calm.
	faults := s.faults(relay)
	rounds := 4 * len(faults) * max(1, int(t.soak/(10*time.Second))/(4*len(faults)))
	period := t.soak / time.Duration(rounds)
	for round := range rounds {
		faults[round%len(faults)]()
		time.Sleep(period / 4)
		s.fault.Store(nil)
		relay.Restore()
		time.Sleep(period * 3 / 4)
		for _, g := range gauges {
			g.readings = append(g.readings, g.read())
		}
	}
	stopLoad()

	t.cluster.AwaitDrained(program.Env["KAFKA_GROUP"], topic)
	letters := t.cluster.Read(dead)
	for _, letter := range letters {
		s.settle(letter.Value)
	}
	lost := 0
	for range s.pending.Range {
		lost++
	}
	fmt.Printf("\nThe soak stored %d records under %d faults in %s: %d became dead letters and %d were lost.\n",
		t.cluster.Count(topic), rounds, t.soak, len(letters), lost)
	assert.Zero(t, lost, "acknowledged records lost")
	assert.Positive(t, t.cluster.Count(topic), "records stored")
	judgeGauges(t, gauges)
	figures := map[metric]float64{peakMemory: mebibytes(program.PeakRSS())}
	program.Stop()
	return sample{figures: figures}
}

func judgeGauges(t testenv.T, gauges []*gauge) {
	lines := [][]string{{"Least in each quarter", "1", "2", "3", "4"}}
	for _, g := range gauges {
		lines = append(lines, []string{g.name, number(g.floor(0)), number(g.floor(1)), number(g.floor(2)), number(g.floor(3))})
		assert.Positive(t, g.floor(3), "no reading of %s", g.name)
		assert.False(t, g.grew(), "%s grew", g.name)
	}
	printTable(os.Stdout, lines)
}

func (s *soakRun) faults(relay *testenv.Relay) []func() {
	answer := func(handler http.HandlerFunc) func() { return func() { s.fault.Store(&handler) } }
	status := func(code int) func() {
		return answer(func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(code) })
	}
	return []func(){
		status(http.StatusServiceUnavailable),
		relay.Cut,
		status(http.StatusInternalServerError),
		answer(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
		status(http.StatusUnprocessableEntity),
		answer(func(_ http.ResponseWriter, in *http.Request) { <-in.Context().Done() }),
	}
}

func (s *soakRun) ServeHTTP(out http.ResponseWriter, in *http.Request) {
	body := readBody(in)
	defer bodies.Put(body)
	if fault := s.fault.Load(); fault != nil {
		(*fault)(out, in)
		return
	}
	s.settle(body.Bytes())
}

func (s *soakRun) settle(text []byte) {
	for n := range marks(text) {
		s.pending.Delete(n)
	}
}

// startLoad posts about 200 records a second, alone and in batches, mostly small.
func (s *soakRun) startLoad(program *testenv.Instance) (stop func()) {
	var stopped atomic.Bool
	var callers sync.WaitGroup
	for _, perRequest := range []int{1, 1, 2, 6} {
		callers.Go(func() {
			for ; !stopped.Load(); time.Sleep(50 * time.Millisecond) {
				last := int(s.sent.Add(int64(perRequest)))
				var body []byte
				for n := last - perRequest; n < last; n++ {
					size := 100 << rand.IntN(1+rand.IntN(9))
					body = fmt.Appendf(body, `{"key":"k%d","value":{"id":"~%08x","note":%q}}`+"\n", n%500, n, strings.Repeat("x", size))
					s.pending.Store(n, true)
				}
				if program.Post("/produce", string(body)).Status != http.StatusOK {
					s.settle(body)
				}
			}
		})
	}
	return func() {
		stopped.Store(true)
		callers.Wait()
	}
}
