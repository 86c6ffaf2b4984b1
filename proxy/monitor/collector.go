package monitor

import (
	"runtime"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
)

// BreakerStates lists every state of the breaker.
var BreakerStates = []string{"closed", "half-open", "open"}

// Collector turns a Status into gauges at each scrape, so that delivery pays
// nothing for them and a partition's series end with its assignment.
type Collector struct {
	status func() Status
	all    []*prometheus.Desc

	build, ready, hung, troubles                      *prometheus.Desc
	breaker, concurrency, inFlight, buffered, buffer  *prometheus.Desc
	assigned, lag, oldestAge, waiting, waitingSeconds *prometheus.Desc
}

// NewCollector returns a Collector that calls status once for each scrape.
func NewCollector(status func() Status) *Collector {
	c := &Collector{status: status}
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		c.all = append(c.all, prometheus.NewDesc(prometheus.BuildFQName(namespace, "", name), help, labels, nil))
		return c.all[len(c.all)-1]
	}
	c.build = gauge("build_info", "Always 1; the labels name the build and the consumer group.", "version", "goversion", "group")
	c.ready = gauge("ready", "1 while /ready answers 200.")
	c.hung = gauge("hung_loops", "Loops that are overdue. /health answers 503 while there are any.")
	c.troubles = gauge("troubles", "Troubles that /status lists, by area.", "area")
	c.breaker = gauge("breaker_state", "1 for the state that the circuit breaker is in.", "state")
	c.concurrency = gauge("concurrency_limit", "Most requests in flight: CONCURRENCY, or less after 429 and 503.")
	c.inFlight = gauge("webhook_requests_in_flight", "Requests that the webhook has yet to answer.")
	c.buffered = gauge("buffered_bytes", "Bytes of records held in the process.")
	c.buffer = gauge("buffer_limit_bytes", "BUFFER_BYTES.")
	c.assigned = gauge("assigned_partitions", "Partitions that this instance holds.")
	c.lag = gauge("partition_lag", "Offsets from the first unfinished record to the partition's end.", "topic", "partition")
	c.oldestAge = gauge("partition_oldest_age_seconds", "Age of the oldest unfinished record, by its timestamp; 0 with none.", "topic", "partition")
	c.waiting = gauge("partition_waiting", "1 while the partition makes no progress; /status says why.", "topic", "partition")
	c.waitingSeconds = gauge("longest_wait_seconds", "How long the partition that has waited longest has made no progress; 0 with none.")
	return c
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	status := c.status()
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	set(c.build, 1, status.Version, runtime.Version(), status.Group)
	set(c.ready, oneIf(status.Ready))
	set(c.hung, float64(len(status.Hung)))
	troubles := map[string]float64{}
	for _, trouble := range status.Troubles {
		troubles[trouble.Area]++
	}
	for _, area := range Areas {
		set(c.troubles, troubles[area], area)
	}
	if status.Breaker == "" {
		return // nothing is pushed, or a loop has hung
	}

	for _, state := range BreakerStates {
		set(c.breaker, oneIf(status.Breaker == state), state)
	}
	set(c.concurrency, float64(status.Concurrency))
	set(c.inFlight, float64(status.InFlight))
	set(c.buffered, float64(status.BufferedBytes))
	set(c.buffer, float64(status.BufferBytes))
	set(c.assigned, float64(len(status.Partitions)))
	var longest float64
	for _, p := range status.Partitions {
		partition := strconv.Itoa(int(p.Partition))
		set(c.lag, float64(p.Lag), p.Topic, partition)
		set(c.oldestAge, p.AgeSeconds, p.Topic, partition)
		set(c.waiting, oneIf(p.Waiting != nil), p.Topic, partition)
		if p.Waiting != nil {
			longest = max(longest, status.Now.Sub(p.Waiting.Since).Seconds())
		}
	}
	set(c.waitingSeconds, longest)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
