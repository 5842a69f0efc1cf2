package main

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// A table is a header and its lines.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

// section is String after a blank line, or nothing if there is only the header.
func (t table) section() string {
	if len(t) == 1 {
		return ""
	}
	return "\n" + t.String()
}

// String writes Markdown, padded so that it also reads well in a terminal.
func (t table) String() string {
	widths := make([]int, len(t[0]))
	for _, line := range t {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var out strings.Builder
	for n, line := range t {
		for i, cell := range line {
			fmt.Fprintf(&out, "| %-*s ", widths[i], cell)
		}
		out.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				out.WriteString("|" + strings.Repeat("-", width+2))
			}
			out.WriteString("|\n")
		}
	}
	return out.String()
}
