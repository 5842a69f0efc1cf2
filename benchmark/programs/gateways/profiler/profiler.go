//go:build profiler

// For -profile, the benchmark compiles this file into an example, which has no profiler of its own.
package main

import (
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"
)

// The first SIGUSR1 starts a CPU profile. The second saves the profiles and ends the program.
func init() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1)
	save := func(suffix string, write func(*os.File) error) {
		file, err := os.Create(os.Getenv("BENCHMARK_PROFILE") + suffix)
		if err == nil {
			err = write(file)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	go func() {
		<-signals
		save(".pprof", func(f *os.File) error { return pprof.StartCPUProfile(f) })
		<-signals
		pprof.StopCPUProfile()
		runtime.GC() // the heap profile is as of the last collection
		for _, name := range []string{"heap", "goroutine"} {
			save("."+name+".pprof", func(f *os.File) error { return pprof.Lookup(name).WriteTo(f, 0) })
		}
		os.Exit(0)
	}()
}
