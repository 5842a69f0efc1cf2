package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// A sample is what one trial found out about one contestant.
type sample struct {
	child.Result
	spec         work.Spec
	cpu, loadCPU time.Duration
	otherCPU     time.Duration // the part of cpu that computing neighbours did not use
	mallocs      uint64
	goroutines   int
	resident     float64 // bytes
	growth       float64 // anonymous resident bytes gained since before the first connection
	kernelGrowth float64 // the same for the whole machine's slab memory
}

// An entry is one contestant in one scenario.
type entry struct {
	scenario *scenario
	name     string
}

// results holds a sample for each round.
type results map[entry][]sample

// measure runs the rows' scenarios, each once however many rows share it. Within a scenario the
// contestants take turns, starting one later each round, so that drift and order favour none.
func (b *bench) measure(ctx context.Context, rows []row) results {
	var plan []row
	fields := map[*scenario][]contestant{}
	for _, r := range rows {
		if _, planned := fields[r.scenario]; !planned {
			plan = append(plan, r)
			fields[r.scenario] = slices.DeleteFunc(b.entered(b.withEarlier(r.contestants)), func(c contestant) bool {
				return !b.build(ctx, c.program, r.opponent(), floor.program) || r.hog && !b.build(ctx, stdNet.program)
			})
		}
	}
	all := results{}
	for i, r := range plan {
		field := fields[r.scenario]
		if r.halfCapacity && len(field) > 0 && !b.calibrate(ctx, r) {
			continue
		}
		rounds := b.rounds
		if r.hasNeighbours() { // whose trials are long
			rounds = min(rounds, 5)
		}
		for round := 0; round < rounds && len(field) > 0; round++ {
			line := ""
			for _, c := range slices.Concat(field[round%len(field):], field[:round%len(field)]) {
				s, err := b.trial(ctx, r, c, round)
				if ctx.Err() != nil {
					return all
				}
				if err != nil {
					b.fail(fmt.Errorf("%s, %s: %w", r.name, c.name, err))
					field = slices.DeleteFunc(field, func(other contestant) bool { return other == c })
					continue
				}
				e := entry{r.scenario, c.name}
				all[e] = append(all[e], s)
				line += fmt.Sprintf("  %s %s", c.name, r.figure.format(r.figure.of(s)))
			}
			progress("%d/%d %s, round %d:%s", i+1, len(plan), r.name, round+1, line)
		}
	}
	return all
}

// calibrate sets the scenario's rate to half of what its baseline can serve.
func (b *bench) calibrate(ctx context.Context, r row) bool {
	if !b.build(ctx, r.baseline().program) {
		return false
	}
	s, err := b.trial(ctx, r, r.baseline(), 0)
	if err != nil {
		b.fail(fmt.Errorf("%s, finding the capacity: %w", r.name, err))
		return false
	}
	r.spec.Rate = rate.of(s) / 2
	return true
}

// trial starts fresh processes, warms them up, and measures one run of the load.
func (b *bench) trial(ctx context.Context, r row, c contestant, round int) (s sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, b.time+time.Minute)
	defer cancel()
	t := team{ctx: ctx}
	defer func() { err = t.stop() }()

	subjectCores, otherCores := b.cores[:1], b.cores[len(b.cores)-1:]
	if r.unpinned {
		subjectCores, otherCores = b.cores, b.cores
	} else if r.sameCore {
		otherCores = subjectCores
	}
	spec := r.spec
	spec.Network, spec.Variant = cmp.Or(spec.Network, "tcp"), c.variant
	if r.backend {
		spec.Backend = t.freeAddress("tcp")
		t.start(b.binaries[floor.program], work.Spec{Addr: spec.Backend, Size: spec.Size}, otherCores, 0)
	}
	spec.Addr = t.freeAddress(spec.Network)

	var profile string // the path of the trial's profiles, less their endings
	if b.profiles != "" && c.name == ours.name && t.err == nil {
		t.err = os.MkdirAll(b.profiles, 0o755)
		profile = filepath.Join(b.profiles, fmt.Sprintf("%s.%d", r.name, round+1))
	}

	var subject, other, load *process
	s.kernelGrowth = -t.procBytes("/proc/meminfo", "Slab")
	if r.client {
		other = t.start(b.binaries[r.opponent()], spec, otherCores, 0)
		subject = t.start(b.binaries[c.program], spec, subjectCores, r.procs)
		load = subject
	} else {
		if r.group == gatewaysGroup {
			subject = b.startGateway(&t, c, spec, subjectCores, profilerEnv(profile, r.figure))
		} else {
			subject = t.start(b.binaries[c.program], spec, subjectCores, r.procs)
		}
		subject.ask(child.Command{}) // what answering costs is not the connections' memory
		s.growth = -subject.memory("Anonymous")
		other = t.start(b.binaries[r.opponent()], spec, otherCores, 0)
		load = other
	}

	length := b.time
	if !slices.Contains(defaultGroups, r.group) {
		length = length * 3 / 4
	}
	if r.hasNeighbours() {
		length *= 4 // the scheduler's turns last tens of milliseconds
		subject.ask(child.Command{Start: r.neighbours})
	}
	if r.twin {
		spec := spec
		spec.Addr = t.freeAddress(spec.Network)
		t.start(b.binaries[c.program], spec, subjectCores, r.procs)
		t.start(b.binaries[r.opponent()], spec, otherCores, 0).tell(child.Command{Run: 2 * length})
	}
	if spec.SlowConns > 0 {
		spec := spec
		spec.Conns, spec.Size = spec.SlowConns, spec.Size+1
		t.start(b.binaries[r.opponent()], spec, otherCores, 0).tell(child.Command{Run: 2 * length})
	}
	if r.hog {
		idle := work.Spec{Network: "tcp", Addr: t.freeAddress("tcp"), Size: spec.Size}
		t.start(b.binaries[stdNet.program], idle, subjectCores, 0).tell(child.Command{Start: work.Neighbours{Computing: 1}})
	}
	warmUp := length / 6
	load.ask(child.Command{Run: warmUp})
	if profile != "" {
		subject.startProfile(profile)
	}
	before := subject.ask(child.Command{})
	s.cpu, s.loadCPU = -subject.cpu(), -other.cpu()
	s.Result = load.ask(child.Command{Run: length - warmUp}).Result
	s.cpu += subject.cpu()
	s.loadCPU += other.cpu()
	s.resident = subject.memory("Rss")
	s.growth += subject.memory("Anonymous")
	s.kernelGrowth += t.procBytes("/proc/meminfo", "Slab")
	after := subject.ask(child.Command{})
	if profile != "" {
		subject.stopProfile()
	}
	s.spec, s.mallocs, s.goroutines = spec, after.Mallocs-before.Mallocs, after.Goroutines
	s.otherCPU = after.OtherCPU - before.OtherCPU
	return s, nil
}

// freeAddress picks the address for a server, since not every library can tell which port it was given.
func (t *team) freeAddress(network string) string {
	if t.err != nil {
		return ""
	}
	switch network {
	case "unix":
		return fmt.Sprintf("@netpoll-benchmark-%d", os.Getpid())
	case "udp":
		var conn net.PacketConn
		if conn, t.err = net.ListenPacket(network, "127.0.0.1:0"); t.err != nil {
			return ""
		}
		defer conn.Close()
		return conn.LocalAddr().String()
	}
	var listener net.Listener
	if listener, t.err = net.Listen(network, "127.0.0.1:0"); t.err != nil {
		return ""
	}
	defer listener.Close()
	return listener.Addr().String()
}
