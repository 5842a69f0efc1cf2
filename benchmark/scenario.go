package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// A contestant is a program under the name that the results give it.
type contestant struct {
	name    string
	program program
	variant work.Variant
	args    string // a gateway's command line, in which startGateway fills in $ADDR and the like
}

// A scenario is a workload and those who run it.
type scenario struct {
	spec         work.Spec
	contestants  []contestant // ours, then the baseline for ratios, then any others
	load         program      // if not the epoll load
	client       bool         // the contestants are clients, of the floor
	backend      bool         // the server gets a floor server to call
	unpinned     bool
	procs        int  // the contestant's GOMAXPROCS, if not the default
	sameCore     bool // the other end shares the contestant's core
	twin         bool // a second copy of the server, with a load of its own, shares the cores
	hog          bool // another process computes on the contestant's core
	neighbours   work.Neighbours
	halfCapacity bool // pace requests at half the rate that the baseline can serve
}

func (s *scenario) hasNeighbours() bool {
	return s.neighbours != work.Neighbours{} || s.spec.SlowConns > 0
}

func (s *scenario) baseline() contestant { return s.contestants[1] }

// opponent is the program at the other end from the contestant.
func (s *scenario) opponent() program {
	if s.client {
		return floor.program
	}
	return cmp.Or(s.load, program{dir: "load"})
}

// A row is one figure of a scenario.
type row struct {
	group, name string
	about       string
	figure      *figure
	goal        float64 // advantage over the baseline, or theFloor; 0 if there is none
	*scenario
}

// theFloor is the goal of coming within 5% of the floor.
const theFloor = -1

// Names for -rows that are not those of rows.
const (
	mainGroup     = "main"
	busyGroup     = "busy"
	optionsGroup  = "options"
	gatewaysGroup = "gateways"
	microGroup    = "micro"
	moreGroups    = "more" // every group but the default ones and micro
	allGroups     = "all"
)

var defaultGroups = []string{mainGroup, busyGroup, optionsGroup, gatewaysGroup}

func (r row) selectedBy(name string) bool {
	return name == r.name || name == r.group || name == allGroups || name == moreGroups && !slices.Contains(defaultGroups, r.group)
}

func selectRows(names []string) ([]row, error) {
	for _, name := range names {
		if name != microGroup && !slices.ContainsFunc(allRows, func(r row) bool { return r.selectedBy(name) }) {
			return nil, fmt.Errorf("no row or group is called %q: -list shows them", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(allRows), func(r row) bool { return !slices.ContainsFunc(names, r.selectedBy) }), nil
}

func describeRows() string {
	t := table{{"Group", "Row", "Work", "Figure", "Baseline"}}
	for _, r := range allRows {
		baseline := r.baseline().name
		if r.group == gatewaysGroup {
			baseline = "the best Go peer"
		}
		t.add(r.group, r.name, r.about, r.figure.name, baseline)
	}
	t.add(microGroup, "", "each buffer and connection method", "time per call", upstream.name)
	return t.String()
}
