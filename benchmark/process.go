package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// A team is the processes of one trial. Its first error sticks and makes later calls do nothing,
// so that a trial reads as a plain script.
type team struct {
	ctx       context.Context
	processes []*process
	err       error
}

// A process is a running program. Unless it is a gateway, it speaks the protocol of package child.
type process struct {
	team     *team
	cmd      *exec.Cmd
	commands *json.Encoder
	reports  *json.Decoder
	stderr   strings.Builder
	ready    child.Report
}

// start runs binary on the given cores, with GOMAXPROCS set if procs is not 0, and waits until it is ready.
func (t *team) start(binary string, spec work.Spec, cores []int, procs int) *process {
	p := &process{team: t}
	if t.err == nil {
		t.err = p.prepare(binary, spec, procs)
	}
	if t.err == nil {
		t.err = p.launch(cores)
	}
	p.ready = p.read()
	return p
}

func (p *process) prepare(binary string, spec work.Spec, procs int) error {
	arg, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	p.cmd = exec.CommandContext(p.team.ctx, binary, string(arg))
	if procs > 0 {
		p.cmd.Env = append(os.Environ(), "GOMAXPROCS="+strconv.Itoa(procs))
	}
	stdin, err := p.cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	p.commands, p.reports = json.NewEncoder(stdin), json.NewDecoder(stdout)
	return nil
}

func (p *process) launch(cores []int) error {
	p.cmd.Stderr = &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	// A child inherits the affinity of the thread that forks it, so its runtime sees only these
	// cores from the start. The thread stays locked, and so ends with its goroutine. Its end kills
	// the child, which therefore cannot outlive a benchmark that is itself killed.
	forked := make(chan error)
	go func() {
		runtime.LockOSThread()
		var set unix.CPUSet
		for _, core := range cores {
			set.Set(core)
		}
		err := unix.SchedSetaffinity(0, &set)
		if err == nil {
			err = p.cmd.Start()
		}
		forked <- err
		<-p.team.ctx.Done()
	}()
	err := <-forked
	if err == nil {
		p.team.processes = append(p.team.processes, p)
	}
	return err
}

// stop ends every process. If the team failed, the error includes what they wrote to stderr.
func (t *team) stop() error {
	for _, p := range t.processes {
		_ = p.cmd.Process.Kill() // it may have died already
	}
	for _, p := range t.processes {
		_ = p.cmd.Wait() // reports the kill
		if t.err != nil && p.stderr.Len() > 0 {
			t.err = fmt.Errorf("%w\n%.2000s", t.err, strings.TrimSpace(p.stderr.String()))
		}
	}
	return t.err
}

func (p *process) tell(c child.Command) {
	if p.team.err == nil {
		p.team.err = p.commands.Encode(c)
	}
}

// ask returns an empty report for a gateway, which takes no commands.
func (p *process) ask(c child.Command) child.Report {
	if p.commands == nil {
		return child.Report{}
	}
	p.tell(c)
	return p.read()
}

func (p *process) read() (r child.Report) {
	if p.team.err == nil {
		if err := p.reports.Decode(&r); err != nil {
			p.team.err = fmt.Errorf("no report from %s: %w", filepath.Base(p.cmd.Path), err)
		}
	}
	return r
}

// cpu reads the process's CPU clock, which counts nanoseconds where /proc counts ticks.
func (p *process) cpu() time.Duration {
	const schedulerClock = 2 // as in clock_getcpuclockid(3)
	var t unix.Timespec
	if p.team.err == nil {
		p.team.err = unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &t)
	}
	return time.Duration(t.Nano())
}

// memory returns a line of smaps_rollup, which is exact where statm is an estimate.
func (p *process) memory(key string) float64 {
	if p.team.err != nil {
		return 0
	}
	return p.team.procBytes(fmt.Sprintf("/proc/%d/smaps_rollup", p.cmd.Process.Pid), key)
}

func (t *team) procBytes(path, key string) (bytes float64) {
	if t.err == nil {
		_, t.err = fmt.Sscanf(procField(path, key), "%f kB", &bytes)
	}
	return bytes * 1024
}

// procField returns the value of the first "key: value" line of a file, or nothing.
func procField(path, key string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func usableCores() ([]int, error) {
	var set unix.CPUSet
	err := unix.SchedGetaffinity(0, &set)
	var cores []int
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, err
}
