package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

var microContestants = []contestant{
	{name: ours.name, program: program{dir: "micro"}},
	{name: upstream.name, program: program{dir: "micro", tag: "upstream"}},
}

// micro times each case of programs/micro on one core, the contestants taking turns.
func (b *bench) micro(ctx context.Context) string {
	field := slices.DeleteFunc(b.entered(microContestants), func(c contestant) bool { return !b.build(ctx, c.program) })
	if len(field) == 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(b.rounds)*(time.Minute+100*b.time))
	defer cancel()
	t := team{ctx: ctx}
	defer func() { b.fail(t.stop()) }()
	var processes []*process
	for _, c := range field {
		processes = append(processes, t.start(b.binaries[c.program], work.Spec{}, b.cores[:1], 0))
	}

	out := table{{"Call", ours.name, upstream.name, "Ours / upstream"}}
	var ratios []float64
	cases := processes[0].ready.Cases
	for n, name := range cases {
		times := map[string][]float64{}
		for turn := range b.rounds * len(field) {
			i := (turn + turn/len(field)) % len(field)
			r := processes[i].ask(child.Command{Case: name, Run: b.time / 25})
			times[field[i].name] = append(times[field[i].name], float64(r.Elapsed)/float64(r.Requests))
		}
		if t.err != nil {
			t.err = fmt.Errorf("%s: %w", name, t.err)
			break
		}
		line := []string{name, "", "", ""}
		for i, c := range microContestants {
			if len(times[c.name]) > 0 {
				line[1+i] = withSpread(times[c.name], formatTime)
			}
		}
		if ratio := median(times[upstream.name]) / median(times[ours.name]); !math.IsNaN(ratio) {
			ratios = append(ratios, ratio)
			line[3] = againstPeer(ratio)
		}
		out.add(line...)
		progress("%d/%d %s:  %s  %s  %s", n+1, len(cases), name, line[1], line[2], line[3])
	}
	if len(ratios) > 0 {
		out.add("geometric mean", "", "", formatRatio(geometricMean(ratios)))
	}
	return fmt.Sprintf("\n## %s\n\nTime per call.\n\n%v", microGroup, out)
}
