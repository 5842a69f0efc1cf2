// Benchmark times this library beside its peers, and prints the results as Markdown.
// README.md describes the flags and the method. It runs on Linux only.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A bench is one run of the benchmark.
type bench struct {
	only     []string
	rounds   int
	time     time.Duration
	profiles string
	earlier  string // another checkout of the library, to be entered beside this one

	dir      string // holds the binaries, and goes when the run ends
	cores    []int
	binaries map[program]string
	failures []error
}

func main() {
	var b bench
	rows := flag.String("rows", "", "rows or groups, separated by commas (default "+strings.Join(defaultGroups, ",")+")")
	only := flag.String("only", "", "contestants, separated by commas (default all)")
	list := flag.Bool("list", false, "describe the rows and exit")
	out := flag.String("out", "", "also save the results to this Markdown `file`")
	charts := flag.String("charts", "", "draw SVG charts in this `directory`")
	flag.IntVar(&b.rounds, "rounds", 9, "trials for each contestant in each row")
	flag.DurationVar(&b.time, "time", 500*time.Millisecond, "length of a trial, warm-up included")
	flag.StringVar(&b.profiles, "profile", "", "save CPU profiles of ours in this `directory`")
	flag.StringVar(&b.earlier, "earlier", "", "also time the library in this `directory`, such as a checkout of an older commit")
	flag.Parse()
	if flag.NArg() > 0 || b.rounds < 1 || b.time < 10*time.Millisecond {
		fmt.Fprintln(os.Stderr, "benchmark: want only flags, at least one round, and a time of 10ms or more")
		os.Exit(2)
	}
	if *list {
		fmt.Print(describeRows())
		return
	}
	b.only = commaList(*only)
	if err := b.run(commaList(*rows), *out, *charts); err != nil {
		fmt.Fprintln(os.Stderr, "benchmark:", err)
		os.Exit(1)
	}
}

func commaList(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ' ' })
}

// run reports all that it could measure, even if some contestant failed or the run was interrupted.
func (b *bench) run(names []string, out, charts string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if len(names) == 0 {
		names = defaultGroups
	}
	rows, err := selectRows(names)
	if err != nil {
		return err
	}
	if b.cores, err = usableCores(); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "netpoll-benchmark-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)

	measured := b.measure(ctx, rows)
	tables := report(rows, measured)
	if slices.Contains(names, microGroup) || slices.Contains(names, allGroups) {
		tables += b.micro(ctx)
	}
	if tables == "" {
		return errors.Join(append(b.failures, errors.New("nothing was measured"))...)
	}
	text := b.heading() + tables
	fmt.Print(text)
	if out != "" {
		b.fail(os.WriteFile(out, []byte(text), 0o644))
	}
	if charts != "" {
		b.fail(drawCharts(charts, rows, measured))
	}
	return errors.Join(append(b.failures, ctx.Err())...)
}

// withEarlier adds ours as built on the other checkout, if there is one.
func (b *bench) withEarlier(all []contestant) []contestant {
	if b.earlier == "" {
		return all
	}
	c := all[0]
	c.name, c.program.earlier = earlier, true
	return append(slices.Clone(all), c)
}

// entered returns those of the contestants that -only allows.
func (b *bench) entered(all []contestant) []contestant {
	return slices.DeleteFunc(slices.Clone(all), func(c contestant) bool {
		return len(b.only) > 0 && !slices.Contains(b.only, c.name)
	})
}

// fail notes an error, if there is one, that need not stop the other contestants.
func (b *bench) fail(err error) {
	if err != nil {
		progress("FAILED: %v", err)
		b.failures = append(b.failures, err)
	}
}

var started = time.Now()

func progress(format string, args ...any) {
	elapsed := int(time.Since(started).Seconds())
	fmt.Fprintf(os.Stderr, "[%d:%02d] %s\n", elapsed/60, elapsed%60, fmt.Sprintf(format, args...))
}
