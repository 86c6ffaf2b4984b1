// Bench measures kafkapush on real Kafka, beside Apache Camel and the other peers that it is
// given, and fails if kafkapush loses, repeats or reorders a record. It needs Linux and two cores.
//
//	go run ./testenv/bench
//	go run ./testenv/bench -rows 'codecs|wide/format' -bento /path/to/bento
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"kafkapush/testenv"
)

type options struct {
	rows                     *regexp.Regexp
	runs                     int
	scale                    float64
	soak                     time.Duration
	kafka, chart             string
	binary, baseline         string
	camel                    bool
	bento, httpSink, knative string
	env                      testenv.Env
}

// bench is what all trials share.
type bench struct {
	options
	cluster    *testenv.Cluster
	cpus       []string // all that may be used; the program gets the last
	registries registries
	topics     map[shape]string
}

func main() {
	o := options{rows: regexp.MustCompile("^main/"), env: testenv.Env{}}
	list := flag.Bool("list", false, "print the rows' names and exit")
	flag.Func("rows", "run the rows whose group/name matches this `regexp` (default ^main/).\n"+
		"The groups are main, codecs, bad, ordering, scale, idle, wide and soak", func(text string) (err error) {
		o.rows, err = regexp.Compile(text)
		return err
	})
	flag.IntVar(&o.runs, "runs", 3, "runs of each row, of which the median is shown")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the number of records and the waits")
	flag.DurationVar(&o.soak, "soak", 20*time.Minute, "length of the soak row")
	flag.StringVar(&o.kafka, "kafka", "real", "real (needs Java and Maven), embedded, or the addresses of a running cluster")
	flag.StringVar(&o.binary, "binary", "", "`path` of kafkapush (default: build this checkout)")
	flag.StringVar(&o.baseline, "baseline", "", "`path` of an earlier kafkapush, to run beside it")
	flag.BoolVar(&o.camel, "camel", true, "run Apache Camel, from Maven Central")
	flag.StringVar(&o.httpSink, "http-sink", "", "`path` of the jar of Aiven's HTTP sink, to run in Kafka Connect")
	flag.StringVar(&o.knative, "knative", "", "`path` of the built data-plane directory of Knative's eventing-kafka-broker")
	flag.StringVar(&o.bento, "bento", "", "`path` of Bento, with its kafka, io, pure and confluent components")
	flag.StringVar(&o.chart, "chart", "", "write the ratios against the best peers to this SVG `file`")
	flag.Func("env", "add `NAME=VALUE` to kafkapush's environment; may be repeated", func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("want NAME=VALUE")
		}
		o.env[name] = value
		return nil
	})
	flag.Parse()

	if *list {
		for _, r := range allRows() {
			fmt.Println(r.id())
		}
		return
	}
	rows := o.choose(allRows())
	switch {
	case len(rows) == 0:
		refuse("-rows matches no row; -list prints them")
	case o.runs < 1 || o.scale <= 0 || o.soak <= 0:
		refuse("-runs, -scale and -soak must be above 0")
	case flag.NArg() > 0:
		refuse("choose rows with -rows")
	}
	if !testenv.Standalone(func(t testenv.T) { prepare(t, o).runAll(t, rows) }) {
		os.Exit(1)
	}
}

func refuse(reason string) {
	fmt.Fprintln(os.Stderr, reason)
	os.Exit(2)
}

// choose returns the rows to run, with the baseline and without the peers that are not given.
func (o options) choose(rows []row) (chosen []row) {
	for _, r := range rows {
		if o.rows.MatchString(r.id()) {
			r.sides = slices.DeleteFunc(slices.Clone(r.sides), func(s side) bool { return s.peer != nil && !s.peer.given(o) })
			if o.baseline != "" && !r.newFeature {
				earlier := r.sides[0]
				earlier.name, earlier.baseline, earlier.aside = "baseline", true, true
				r.sides = append(r.sides, earlier)
			}
			chosen = append(chosen, r)
		}
	}
	return chosen
}

func prepare(t testenv.T, o options) *bench {
	b := &bench{options: o, topics: map[shape]string{}, registries: startRegistries(t)}
	if b.binary == "" {
		// The harness deletes its build when the first trial ends.
		b.binary = filepath.Join(t.TempDir(), "kafkapush")
		require.NoError(t, os.Rename(testenv.PlainBinary(t), b.binary))
	}
	b.cpus = vacateLastCPU(t)
	switch o.kafka {
	case "real":
		b.cluster = testenv.StartReal(t, testenv.RealOptions{
			JVMFlags:   []string{"-Xms1g", "-Xmx1g"},
			Properties: map[string]string{"log.segment.delete.delay.ms": "1000"},
		})
	case "embedded":
		b.cluster = testenv.StartEmbedded(t, 1)
	default:
		b.cluster = testenv.Connect(t, strings.Split(o.kafka, ","))
	}
	return b
}

func (b *bench) runAll(t testenv.T, rows []row) {
	b.printSetup(t)
	var results []result
	printed := 0
	for i, r := range rows {
		var measured result
		if testenv.Standalone(func(t testenv.T) { measured = b.runRow(t, r) }) {
			results = append(results, measured)
		} else {
			t.Errorf("FAILED: %s", r.id())
		}
		rest := rows[i+1:]
		b.dropTopics(rest)
		if len(rest) == 0 || rest[0].group != r.group {
			printGroup(os.Stdout, results[printed:])
			printed = len(results)
		}
	}
	if b.chart != "" {
		require.NoError(t, os.WriteFile(b.chart, chart(results), 0o644))
	}
}

// runRow alternates the sides, and reverses their order on every other run, so
// that a machine that drifts favours none.
func (b *bench) runRow(t testenv.T, r row) result {
	samples, jvms := make([][]sample, len(r.sides)), make([]*jvm, len(r.sides))
	for i := range jvms {
		jvms[i] = &jvm{owner: t, dir: t.TempDir()}
	}
	runs := b.runs
	if r.once {
		runs = 1
	} else if r.narrow {
		runs *= narrowRuns
	}
	for run := range runs {
		for i := range r.sides {
			if run%2 == 1 {
				i = len(r.sides) - 1 - i
			}
			s := b.runSide(t, r, r.sides[i], jvms[i])
			if run == 0 && jvms[i].Instance != nil {
				for jvms[i].warmingUp(b.scale, s) {
					s = b.runSide(t, r, r.sides[i], jvms[i])
				}
			}
			samples[i] = append(samples[i], s)
		}
	}
	measured := result{row: r}
	for _, runs := range samples {
		measured.medians = append(measured.medians, medianOf(runs))
	}
	return measured
}

func (b *bench) runSide(t testenv.T, r row, which side, j *jvm) (s sample) {
	ok := testenv.Standalone(func(t testenv.T) { s = r.job(&trial{T: t, bench: b, row: r, side: which, jvm: j}) })
	require.True(t, ok && s.figures != nil, "%s failed", which.name)
	shown := r.headline()
	progress := fmt.Sprintf("%s %s, %s: %s %s", time.Now().Format(time.TimeOnly), r.id(), which.name, number(s.figures[shown]), shown.unit)
	if j.Instance != nil {
		progress += fmt.Sprintf(", %.0f%% compiling, after %.0f CPU-seconds", s.figures[jitShare], s.figures[warmUpCPU])
		j.awaitRest(t)
	}
	t.Logf("%s", progress)
	return s
}

// dropTopics frees the disk of topics that no remaining row reads.
func (b *bench) dropTopics(remaining []row) {
	for data, topic := range b.topics {
		reads := func(r row) bool {
			return slices.ContainsFunc(r.sides, func(s side) bool { return r.shapeOf(s, b.scale) == data })
		}
		if !slices.ContainsFunc(remaining, reads) {
			b.cluster.DeleteTopic(topic)
			delete(b.topics, data)
		}
	}
}
