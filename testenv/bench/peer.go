package main

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"kafkapush/testenv"
)

// peer is one set-up of another program. Each gives the guarantees of kafkapush's
// defaults, at the least cost found: order within a partition, and acks=all.
type peer interface {
	// given reports whether the flags say where to find it.
	given(options) bool
	// begin sets it to the job that kafkapush's settings describe. end takes it off.
	begin(t *trial, job env) (program *testenv.Instance, end func())
}

// A JVM is warm once it has worked for leastWarmUp and its compilers take under warmJIT
// percent of a run. One that is not by mostWarmUp is measured as it is, and shows its share.
const (
	leastWarmUp, mostWarmUp = 15 * time.Second, 150 * time.Second
	warmJIT                 = 5
)

// jvm is a peer's process. It serves every run of its side, so that it warms up once.
type jvm struct {
	*testenv.Instance
	owner  testenv.T // the row
	dir    string
	warmUp time.Duration // of CPU
}

// start runs java on the program's core, unless it runs already.
func (j *jvm) start(t *trial, heap string, settings env, args ...string) {
	if j.Instance == nil {
		j.Instance = t.pinned(j.owner, settings, append([]string{
			"java", "-Xmx" + heap, "-Xms" + heap, "-XX:+UseSerialGC", "-XX:-UsePerfData",
			"-XX:-UseDynamicNumberOfCompilerThreads", // a compiler that ends takes its CPU time with it
		}, args...)...)
	}
}

// write replaces one of its files whole, and returns the path.
func (j *jvm) write(name, text string) string {
	path := filepath.Join(j.dir, name)
	require.NoError(j.owner, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(j.owner, os.Rename(path+".new", path))
	return path
}

// warmingUp reports whether the run that has just ended is too early to count, and if so books it as warm-up.
func (j *jvm) warmingUp(scale float64, last sample) bool {
	least, most := time.Duration(float64(leastWarmUp)*scale), time.Duration(float64(mostWarmUp)*scale)
	if j.warmUp >= most || j.warmUp >= least && last.figures[jitShare] < warmJIT {
		return false
	}
	j.warmUp = cpuTime(j.owner, j.Instance)
	return true
}

// awaitRest waits until it has left its job, and so the core, to the next side.
func (j *jvm) awaitRest(t testenv.T) {
	j.Await("an idle JVM", func() bool {
		before := cpuTime(t, j.Instance)
		time.Sleep(300 * time.Millisecond)
		return cpuTime(t, j.Instance)-before < 10*time.Millisecond
	})
}

// compilerTime is the CPU that a JVM's just-in-time compilers have used.
func compilerTime(t testenv.T, p *testenv.Instance) time.Duration {
	threads, err := procfs.AllThreads(p.Pid())
	require.NoError(t, err)
	var seconds float64
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil && strings.Contains(stat.Comm, "CompilerThre") {
			seconds += stat.CPUTime()
		}
	}
	return time.Duration(seconds * float64(time.Second))
}
