// Kv times examples/kv beside redcon and redis-server, under redis-benchmark, on loopback.
// It needs Linux, two cores, taskset, redis-server and redis-benchmark.
//
//	go run -C benchmark/kv .
//
// Each trial starts a fresh server on the first core and the load on the last.
// The servers take turns within a round, and the table gives medians. When the
// load is nearly 100% busy it sets the rate, so compare CPU per request.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A load is a number of SETs and then as many GETs, from 50 connections, over 10,000 keys.
type load struct{ depth, requests int }

var loads = []load{{1, 50_000}, {16, 500_000}}

type server struct {
	name    string
	command func(port string) []string
}

// figures has one element for each trial.
type figures struct{ sets, gets, micros, loadBusy []float64 }

func main() {
	rounds := flag.Int("rounds", 5, "trials for each server at each depth")
	flag.Parse()
	if err := run(max(*rounds, 1)); err != nil {
		log.Fatal(err)
	}
}

func run(rounds int) error {
	dir, err := os.MkdirTemp("", "kv")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for _, source := range []string{"../../examples/kv", "redcon"} {
		if output, err := exec.Command("go", "build", "-C", source, "-o", dir).CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", source, err, output)
		}
	}
	built := func(name string) server {
		return server{name, func(port string) []string { return []string{filepath.Join(dir, name), "-addr", "127.0.0.1:" + port} }}
	}
	servers := []server{built("kv"), built("redcon"), {"redis-server", func(port string) []string {
		return []string{"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", dir}
	}}}

	fmt.Println("| Depth | Server | SET/s | GET/s | Server CPU per request | Load busy |\n|--:|---|--:|--:|--:|--:|")
	for _, l := range loads {
		results := make([]figures, len(servers))
		for round := 0; round < rounds; round++ {
			for turn := range servers {
				i := (round + turn) % len(servers)
				if err := trial(servers[i], l, &results[i]); err != nil {
					return fmt.Errorf("%s: %w", servers[i].name, err)
				}
			}
		}
		for i, f := range results {
			fmt.Printf("| %d | %s | %.0f | %.0f | %.2f µs | %.0f%% |\n",
				l.depth, servers[i].name, median(f.sets), median(f.gets), median(f.micros), 100*median(f.loadBusy))
		}
	}
	return nil
}

func trial(s server, l load, f *figures) error {
	port, err := freePort()
	if err != nil {
		return err
	}
	ctx, kill := context.WithTimeout(context.Background(), time.Minute)
	defer kill()
	process := pinned(ctx, 0, s.command(port)...)
	if err := process.Start(); err != nil {
		return err
	}
	err = drive(ctx, port, l, f)
	kill()
	_ = process.Wait() // reports the kill
	f.micros = append(f.micros, 1e6*cpuSeconds(process)/float64(2*l.requests))
	return err
}

func drive(ctx context.Context, port string, l load, f *figures) error {
	if err := awaitListener(port); err != nil {
		return err
	}
	process := pinned(ctx, runtime.NumCPU()-1, "redis-benchmark", "-h", "127.0.0.1", "-p", port, "--csv",
		"-t", "set,get", "-c", "50", "-r", "10000", "-P", strconv.Itoa(l.depth), "-n", strconv.Itoa(l.requests))
	start := time.Now()
	output, err := process.Output()
	if err != nil {
		return fmt.Errorf("redis-benchmark: %w", err)
	}
	f.loadBusy = append(f.loadBusy, cpuSeconds(process)/time.Since(start).Seconds())

	rates := map[string]float64{}
	for _, line := range strings.Split(strings.ReplaceAll(string(output), `"`, ""), "\n") {
		if fields := strings.Split(line, ","); len(fields) > 1 {
			rates[fields[0]], _ = strconv.ParseFloat(fields[1], 64) // the heading gives zero
		}
	}
	if rates["SET"] == 0 || rates["GET"] == 0 {
		return fmt.Errorf("redis-benchmark printed %q", output)
	}
	f.sets, f.gets = append(f.sets, rates["SET"]), append(f.gets, rates["GET"])
	return nil
}

func cpuSeconds(ended *exec.Cmd) float64 {
	return (ended.ProcessState.UserTime() + ended.ProcessState.SystemTime()).Seconds()
}

func pinned(ctx context.Context, core int, argv ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "taskset", append([]string{"-c", strconv.Itoa(core)}, argv...)...)
}

func freePort() (string, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(ln.Addr().(*net.TCPAddr).Port), ln.Close()
}

func awaitListener(port string) error {
	for end := time.Now().Add(5 * time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if c, err := net.Dial("tcp", "127.0.0.1:"+port); err == nil {
			return c.Close()
		}
	}
	return errors.New("did not start listening")
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
