package main

import (
	"errors"
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"strings"
)

// A chart is clusters of horizontal bars that all start from zero.
type chart struct {
	title, subtitle string
	clusters        []cluster
	ownScales       bool // each cluster's longest bar fills the width
}

type cluster struct {
	label string
	bars  []bar
}

type bar struct {
	contestant, text string
	value            float64
}

// drawCharts writes those of speed.svg, memory.svg and scale.svg for which there are results.
func drawCharts(dir string, rows []row, all results) error {
	speed := chart{title: "Speed", subtitle: "Advantage over upstream (cloudwego/netpoll); longer is better; bars are cut off at 3x"}
	memory := chart{title: "Memory", subtitle: "Resident memory of the server; shorter is better", ownScales: true}
	scale := chart{title: "Scale", subtitle: "Requests/s of 100 busy connections beside idle ones; longer is better"}
	for _, r := range rows {
		var figures []bar
		for _, name := range all.measured(r) {
			if value := all.median(r, name); name != floor.name {
				figures = append(figures, bar{name, r.figure.format(value), value})
			}
		}
		switch {
		case r.group == scaleGroup && !r.figure.memory:
			scale.add(fmt.Sprintf("%d idle", r.spec.Idle), figures)
		case r.group == mainGroup && r.figure == resident:
			memory.add(fmt.Sprintf("%d busy, in all", r.spec.Conns), figures)
		case r.group == mainGroup && r.figure == bytesEach:
			memory.add(fmt.Sprintf("%d idle, each", r.spec.Idle), figures)
		case r.group == mainGroup:
			var ratios []bar
			for _, figure := range figures {
				name := figure.contestant
				ratio := all.advantage(r, name, upstream.name)
				if !math.IsNaN(ratio) && (name == ours.name || name == upstream.name || name == all.bestPeer(r)) {
					ratios = append(ratios, bar{name, formatRatio(ratio), min(ratio, 3)})
				}
			}
			speed.add(r.name, ratios)
		}
	}
	err := os.MkdirAll(dir, 0o755)
	for _, c := range []chart{speed, memory, scale} {
		if len(c.clusters) > 0 {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, strings.ToLower(c.title)+".svg"), []byte(c.svg()), 0o644))
		}
	}
	return err
}

func (c *chart) add(label string, bars []bar) {
	if len(bars) > 0 {
		c.clusters = append(c.clusters, cluster{label, bars})
	}
}

func longest(clusters ...cluster) (value float64) {
	for _, c := range clusters {
		for _, b := range c.bars {
			value = max(value, b.value)
		}
	}
	return value
}

func (c *chart) svg() string {
	const width, left, barSpace, barHeight, gap = 720, 140, 440, 13, 9
	colours := map[string]string{ours.name: "#0969da", upstream.name: "#8c959f", stdNet.name: "#bf8700", gnet.name: "#1a7f37", nbio.name: "#8250df"}
	var body strings.Builder
	text := func(x float64, y int, attributes, s string) {
		fmt.Fprintf(&body, "<text x=\"%.0f\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(s))
	}
	text(16, 26, `font-size="16" font-weight="bold"`, c.title)
	text(16, 45, `font-size="12"`, c.subtitle)
	y := 60
	for _, cl := range c.clusters {
		full := longest(c.clusters...)
		if c.ownScales {
			full = longest(cl)
		}
		text(left-10, y+len(cl.bars)*barHeight/2+4, `font-size="12" text-anchor="end"`, cl.label)
		for _, b := range cl.bars {
			length := barSpace * max(b.value, 0) / full
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=%q/>\n", left, y, length, barHeight-2, colours[b.contestant])
			text(left+length+5, y+barHeight-4, `font-size="11"`, b.text+" "+b.contestant)
			y += barHeight
		}
		y += gap
	}
	// The white background keeps the text legible on a dark page.
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+gap, body.String())
}
