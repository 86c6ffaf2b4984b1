package main

import (
	"cmp"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"kafkapush/testenv"
)

// trial is one run of one side of a row. What it starts ends with it.
type trial struct {
	testenv.T
	*bench
	row  row
	side side
}

func (t *trial) data() shape { return t.row.shapeOf(t.side, t.scale) }

func (t *trial) scaled(d time.Duration) time.Duration { return time.Duration(float64(d) * t.scale) }

// settings returns kafkapush's environment for a job.
func (t *trial) settings(job testenv.Env) testenv.Env {
	return job.With(t.data().codecEnv(t.registry), t.row.env, t.side.env)
}

// launch starts the side's program on its own cores. The peer is set up from the same job's settings.
func (t *trial) launch(job testenv.Env, args ...string) *testenv.Instance {
	env := t.settings(job).With(testenv.Env{"PORT": strconv.Itoa(testenv.FreePort())})
	command := append([]string{t.binary}, args...)
	if t.side.peer != nil {
		command = []string{t.peer, "-c", t.side.peer.configure(t, env)}
	} else {
		env = env.With(t.env)
	}
	cpus := strings.Join(t.cpus[len(t.cpus)-cmp.Or(t.side.cores, 1):], ",")
	return testenv.Launch(t, env, "taskset", append([]string{"--cpu-list", cpus}, command...)...)
}

// judge fails the run for a fault of ours. The peer's is only noted beside its figures.
func (t *trial) judge(s sample, faults string) sample {
	if t.side.peer == nil {
		require.Empty(t, faults, "%s, %s", t.row.id(), t.side.name)
	}
	s.note = cmp.Or(faults, s.note)
	return s
}

// vacateLastCPU moves this process, and so the broker that it will start, off
// the last of its CPUs. It returns them all.
func vacateLastCPU(t testenv.T) []string {
	self, err := procfs.Self()
	require.NoError(t, err, "the benchmark needs Linux")
	status, err := self.NewStatus()
	require.NoError(t, err)
	var cpus []string
	for _, cpu := range status.CpusAllowedList {
		cpus = append(cpus, strconv.FormatUint(cpu, 10))
	}
	require.GreaterOrEqual(t, len(cpus), 2, "the benchmark needs two cores")
	others := strings.Join(cpus[:len(cpus)-1], ",")
	out, err := exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", others, strconv.Itoa(os.Getpid())).CombinedOutput()
	require.NoError(t, err, "%s", out)
	runtime.SetDefaultGOMAXPROCS()
	return cpus
}

// cpuTime reads a process's CPU clock, as clock_getcpuclockid(3) names it.
// /proc counts in steps of 10 ms, too coarse for a short or an idle run.
func cpuTime(t testenv.T, p *testenv.Instance) time.Duration {
	var now unix.Timespec
	require.NoError(t, unix.ClockGettime(int32(^p.Pid()<<3|2), &now))
	return time.Duration(now.Nano())
}
