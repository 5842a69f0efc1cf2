// Package child is the part that every benchmark program shares. A program gets a [work.Spec] as
// its argument, prints a [Report] when it is ready and another for each [Command] on its standard
// input, all in JSON, and exits when that input ends.
package child

import (
	"encoding/json"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// A Command asks for a Report, after doing what its fields say.
type Command struct {
	Run          time.Duration // apply load for this long
	Case         string        // which micro-benchmark to run
	StartProfile string        // write a CPU profile to this file
	StopProfile  bool
	Start        work.Neighbours
}

// A Result describes one run of a load.
type Result struct {
	Requests int
	Elapsed  time.Duration

	// These leave out the run's first [Settling].
	Rate      float64 // requests a second
	P99, P999 time.Duration
}

// Settling is how much of a run of length d goes to waking a contestant from the pause before it.
func Settling(d time.Duration) time.Duration { return d / 8 }

// A Report answers a Command.
type Report struct {
	Result
	Cases      []string // the micro-benchmarks on offer
	Mallocs    uint64   // since the program started
	Goroutines int
	OtherCPU   time.Duration // used so far, other than by computing neighbours
}

// Spec returns the program's argument.
func Spec() work.Spec {
	// Linking pprof turns on heap sampling, whose tables would count as the contestant's memory.
	runtime.MemProfileRate = 0
	if len(os.Args) != 2 {
		log.Fatal("this program is started by the benchmark: see benchmark/README.md")
	}
	var spec work.Spec
	Check(json.Unmarshal([]byte(os.Args[1]), &spec))
	return spec
}

// Serve runs a server that is already listening, until the trial ends.
func Serve(serve func() error) {
	go func() { log.Fatal("server stopped: ", serve()) }()
	Wait()
}

// Wait answers commands for a server that is already running, until the trial ends.
func Wait() { Answer(nil, nil) }

// Load runs a load that is already connected, each time it is asked to.
func Load(run func(time.Duration) (Result, error)) {
	Answer(nil, func(c Command) (Result, error) { return run(c.Run) })
}

// Answer reports that the program is ready, and passes run each command that has a duration.
func Answer(cases []string, run func(Command) (Result, error)) {
	// A blocking read would keep the only P from the server for up to 20 ms, just as a trial begins.
	Check(syscall.SetNonblock(syscall.Stdin, true))
	in, out := json.NewDecoder(os.NewFile(uintptr(syscall.Stdin), "commands")), json.NewEncoder(os.Stdout)
	Check(out.Encode(Report{Cases: cases}))
	for {
		var c Command
		if in.Decode(&c) != nil {
			os.Exit(0)
		}
		var r Report
		startNeighbours(c.Start)
		switch {
		case c.Run > 0:
			r.Result = Must(run(c))
		case c.StartProfile != "":
			Check(pprof.StartCPUProfile(Must(os.Create(c.StartProfile))))
		case c.StopProfile:
			pprof.StopCPUProfile()
		}
		var mem runtime.MemStats
		runtime.ReadMemStats(&mem)
		r.Mallocs, r.Goroutines, r.OtherCPU = mem.Mallocs, runtime.NumGoroutine(), otherCPU()
		Check(out.Encode(r))
	}
}

// Check ends the program, and so fails the trial, if err is not nil.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must returns v, after a Check of err.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}
