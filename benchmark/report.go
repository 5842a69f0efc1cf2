package main

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
)

// Goals for the geometric means of the main rows, and the least that ours may be of the best peer.
const (
	speedGoal, memoryGoal, overallGoal = 1.5, 21, 2
	peerGoal                           = 0.95
)

func (b *bench) heading() string {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease") // a heading can do without
	version, _, _ := strings.Cut(strings.TrimSpace(string(kernel)), "-")
	return fmt.Sprintf("# Benchmark results\n\n%s, %d cores, Linux %s, %s. Medians of interleaved rounds (`-rounds %d -time %v`); ± is half the range.\n"+
		"Ratios are advantages, so higher is better.\n",
		procField("/proc/cpuinfo", "model name"), len(b.cores), version, runtime.Version(), b.rounds, b.time)
}

// values reads one number off each of a contestant's samples.
func (all results) values(r row, name string, of func(sample) float64) []float64 {
	var values []float64
	for _, s := range all[entry{r.scenario, name}] {
		values = append(values, of(s))
	}
	return values
}

func (all results) median(r row, name string) float64 {
	return median(all.values(r, name, r.figure.of))
}

// advantage compares two contestants round by round, since a shared machine changes speed between
// rounds, and returns the median. It is NaN if either was not measured.
func (all results) advantage(r row, name, over string) float64 {
	these, those := all.values(r, name, r.figure.of), all.values(r, over, r.figure.of)
	var ratios []float64
	for round := range min(len(these), len(those)) {
		ratios = append(ratios, r.figure.advantage(these[round], those[round]))
	}
	return median(ratios)
}

func (all results) measured(r row) []string {
	var names []string
	for _, c := range append(slices.Clone(r.contestants), contestant{name: earlier}) {
		if len(all[entry{r.scenario, c.name}]) > 0 {
			names = append(names, c.name)
		}
	}
	return names
}

// bestPeer is written in Go. It may be the baseline, but not the floor, which is no library,
// nor tunedNet, which has a column of its own.
func (all results) bestPeer(r row) string {
	return all.best(r, func(c contestant) bool {
		return c.name != ours.name && c != floor && c != tunedNet && c.program.command == ""
	})
}

func (all results) best(r row, eligible func(contestant) bool) (best string) {
	for _, c := range r.contestants {
		if eligible(c) && len(all[entry{r.scenario, c.name}]) > 0 && (best == "" || all.advantage(r, c.name, best) > 1) {
			best = c.name
		}
	}
	return best
}

// report writes a section for each group of rows that has results.
func report(rows []row, all results) string {
	var groups []string
	byGroup := map[string][]row{}
	for _, r := range rows {
		if len(all.measured(r)) > 0 {
			groups = append(groups, r.group)
			byGroup[r.group] = append(byGroup[r.group], r)
		}
	}
	var out strings.Builder
	for _, group := range slices.Compact(groups) {
		ratios := all.ratios
		if group == gatewaysGroup {
			ratios = all.gatewayRatios
		}
		fmt.Fprintf(&out, "\n## %s\n\n%v\n", group, ratios(byGroup[group]))
		if group == mainGroup {
			out.WriteString(all.means(byGroup[group]))
		}
		fmt.Fprintf(&out, "Each contestant's figure; in brackets, its CPU time per request, or its requests/s if the figure is CPU time:\n\n%v", all.figures(byGroup[group]))
		out.WriteString(all.sharing(byGroup[group]))
		out.WriteString(all.changes(byGroup[group]))
		out.WriteString(all.notes(byGroup[group]))
	}
	return out.String()
}

func (all results) ratios(rows []row) table {
	t := table{{"Row", "Figure", "Baseline", "Ours", "Goal", "Best peer", "Floor", "Ours / best peer", "Our allocs/request"}}
	for _, r := range rows {
		baseline, best := r.baseline().name, all.bestPeer(r)
		overBaseline, overBest := all.advantage(r, ours.name, baseline), all.advantage(r, ours.name, best)
		peer, allocs := best, ""
		if best != baseline {
			peer = strings.TrimSpace(formatRatio(all.advantage(r, best, baseline)) + " " + best)
		}
		perRequest := median(all.values(r, ours.name, func(s sample) float64 { return float64(s.mallocs) / float64(s.Requests) }))
		if !r.figure.memory && !math.IsNaN(perRequest) {
			allocs = fmt.Sprintf("%.2f", perRequest)
		}
		goal := verdict(overBaseline, r.goal)
		if r.goal == theFloor {
			goal = "the floor" + outcome(all.advantage(r, ours.name, floor.name), peerGoal)
		}
		t.add(r.name, r.figure.name, baseline, formatRatio(overBaseline), goal,
			peer, formatRatio(all.advantage(r, floor.name, baseline)), againstPeer(overBest), allocs)
	}
	return t
}

// gatewayRatios has the best Go peer as its baseline.
func (all results) gatewayRatios(rows []row) table {
	t := table{{"Row", "Figure", "Best Go peer", "Ours", "Goal", "Ours / tuned net", "Best in another language"}}
	for _, r := range rows {
		best, other := all.bestPeer(r), all.best(r, func(c contestant) bool { return c.program.command != "" })
		overBest := all.advantage(r, ours.name, best)
		t.add(r.name, r.figure.name, best, againstPeer(overBest), verdict(overBest, r.goal),
			formatRatio(all.advantage(r, ours.name, tunedNet.name)),
			strings.TrimSpace(formatRatio(all.advantage(r, other, best))+" "+other))
	}
	return t
}

func againstPeer(ratio float64) string {
	if ratio < peerGoal {
		return formatRatio(ratio) + " behind"
	}
	return formatRatio(ratio)
}

func verdict(ratio, goal float64) string {
	if goal == 0 {
		return ""
	}
	return formatRatio(goal) + outcome(ratio, goal)
}

// outcome is empty if the ratio was not measured.
func outcome(ratio, goal float64) string {
	switch {
	case ratio >= goal:
		return " met"
	case ratio < goal:
		return " missed"
	}
	return ""
}

// means judges a mean against its goal only if every row that belongs in it was measured.
func (all results) means(rows []row) string {
	t := table{{"Geometric mean", "Rows", "Ours / upstream", "Goal"}}
	for _, mean := range []struct {
		name     string
		goal     float64
		includes func(row) bool
	}{
		{"speed", speedGoal, func(r row) bool { return !r.figure.memory }},
		{"memory", memoryGoal, func(r row) bool { return r.figure.memory }},
		{"speed and memory", overallGoal, func(row) bool { return true }},
	} {
		var ratios []float64
		for _, r := range rows {
			if ratio := all.advantage(r, ours.name, upstream.name); mean.includes(r) && !math.IsNaN(ratio) {
				ratios = append(ratios, ratio)
			}
		}
		whole := len(slices.DeleteFunc(slices.Clone(allRows), func(r row) bool { return r.group != mainGroup || !mean.includes(r) }))
		if len(ratios) < whole {
			mean.goal = 0
		}
		if value := geometricMean(ratios); len(ratios) > 0 {
			t.add(mean.name, fmt.Sprintf("%d of %d", len(ratios), whole), formatRatio(value), verdict(value, mean.goal))
		}
	}
	if len(t) == 1 {
		return ""
	}
	return t.String() + "\n"
}

func (all results) figures(rows []row) table {
	var names []string
	for _, r := range rows {
		for _, name := range all.measured(r) {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	t := table{slices.Concat([]string{"Row"}, names, []string{"Busy: ours, other end"})}
	for _, r := range rows {
		line := []string{r.name}
		for _, name := range names {
			line = append(line, all.cell(r, name))
		}
		busy := ""
		if own := all.busy(r); !r.figure.memory && !math.IsNaN(own) {
			busy = fmt.Sprintf("%.0f%%, %.0f%%", own, median(all.values(r, ours.name, func(s sample) float64 { return percent(s.loadCPU, s.Elapsed) })))
		}
		t.add(append(line, busy)...)
	}
	return t
}

// busy is our CPU time as a percentage of one core.
func (all results) busy(r row) float64 {
	return median(all.values(r, ours.name, func(s sample) float64 { return percent(s.cpu, s.Elapsed) }))
}

func (all results) cell(r row, name string) string {
	values := all.values(r, name, r.figure.of)
	if len(values) == 0 {
		return ""
	}
	cell := withSpread(values, r.figure.format)
	switch {
	case r.figure.memory:
		return cell
	case r.figure == cpuPerRequest, r.figure == cpuPerDelivery, r.figure == cpuPerGiB:
		return fmt.Sprintf("%s (%s/s)", cell, rate.format(median(all.values(r, name, rate.of))))
	}
	return fmt.Sprintf("%s (%s)", cell, formatTime(median(all.values(r, name, cpuPerRequest.of))))
}

func withSpread(values []float64, format func(float64) string) string {
	return fmt.Sprintf("%s ±%.0f%%", format(median(values)), spread(values))
}

// sharing shows what a rate beside computing goroutines cost the slowest requests, and those goroutines.
func (all results) sharing(rows []row) string {
	t := table{{"Row", "Contestant", "p99 latency", "CPU kept by the computing goroutines"}}
	for _, r := range rows {
		if r.neighbours.Computing == 0 || r.load.dir != "" || r.client { // only the epoll load takes latencies
			continue
		}
		for _, name := range all.measured(r) {
			kept := all.values(r, name, func(s sample) float64 { return percent(s.cpu-s.otherCPU, s.cpu) })
			t.add(r.name, name, p99.format(median(all.values(r, name, p99.of))), fmt.Sprintf("%.0f%%", median(kept)))
		}
	}
	return t.section()
}

// changes compares ours with the other checkout.
func (all results) changes(rows []row) string {
	t := table{{"Row", "Ours / " + earlier}}
	for _, r := range rows {
		if ratio := all.advantage(r, ours.name, earlier); !math.IsNaN(ratio) {
			t.add(r.name, formatRatio(ratio))
		}
	}
	return t.section()
}

// notes gives what the rows with many silent connections show besides their figure.
func (all results) notes(rows []row) string {
	var out strings.Builder
	for _, r := range rows {
		if r.figure != bytesEach || r.spec.Idle < 2000 || r.group == gatewaysGroup || math.IsNaN(all.busy(r)) {
			continue
		}
		fmt.Fprintf(&out, "\n%s: with %d idle connections ours has %.0f goroutines", r.name, r.spec.Idle,
			median(all.values(r, ours.name, func(s sample) float64 { return float64(s.goroutines) })))
		if r.spec.Conns == 0 {
			fmt.Fprintf(&out, ", and idle CPU is %.2f%% of a core.\n", all.busy(r))
		} else {
			// Both ends of each connection are on this machine.
			perSocket := func(s sample) float64 { return s.kernelGrowth / float64(2*(s.spec.Idle+s.spec.Conns)) }
			fmt.Fprintf(&out, ", and the kernel's slab memory grew by %s a socket.\n", formatBytes(median(all.values(r, ours.name, perSocket))))
		}
	}
	return out.String()
}
