package main

import (
	"math"
	"strconv"
	"time"
)

// A figure is a number that can be read off a sample.
type figure struct {
	name           string
	of             func(sample) float64
	format         func(float64) string
	higherIsBetter bool
	memory         bool
}

var (
	rate = &figure{name: "requests/s", format: formatCount, higherIsBetter: true,
		of: func(s sample) float64 { return s.Rate }}
	packetsPerCPU = &figure{name: "packets per CPU-second", format: formatCount, higherIsBetter: true,
		of: func(s sample) float64 { return float64(s.Requests) / s.cpu.Seconds() }}
	cpuPerRequest = &figure{name: "CPU per request", format: formatTime,
		of: func(s sample) float64 { return float64(s.cpu) / float64(s.Requests) }}
	cpuPerDelivery = &figure{name: "CPU per delivery", format: formatTime, of: cpuPerRequest.of}
	cpuPerGiB      = &figure{name: "CPU per GiB", format: formatTime,
		of: func(s sample) float64 { return float64(s.cpu) * (1 << 30) / float64(s.Requests) / float64(s.spec.Size) }}
	p99 = &figure{name: "p99 latency", format: formatTime,
		of: func(s sample) float64 { return float64(s.P99) }}
	p999 = &figure{name: "p99.9 latency", format: formatTime,
		of: func(s sample) float64 { return float64(s.P999) }}
	resident = &figure{name: "resident memory", format: formatBytes, memory: true,
		of: func(s sample) float64 { return s.resident }}
	bytesEach = &figure{name: "bytes per connection", format: formatBytes, memory: true,
		of: func(s sample) float64 { return s.growth / float64(s.spec.Conns+s.spec.Idle) }}
)

// advantage returns how many times better value is than other.
func (f *figure) advantage(value, other float64) float64 {
	if f.higherIsBetter {
		return value / other
	}
	return other / value
}

func formatCount(v float64) string { return scaled(v, 1000, "", "k", "M") }
func formatBytes(v float64) string { return scaled(v, 1024, " B", " KiB", " MiB", " GiB") }
func formatTime(ns float64) string { return scaled(ns, 1000, " ns", " µs", " ms", " s") }

func formatRatio(v float64) string {
	if math.IsNaN(v) {
		return ""
	}
	return scaled(v, 0, "x")
}

// scaled writes v to three digits, in the largest unit that it fills.
func scaled(v, step float64, units ...string) string {
	for len(units) > 1 && v >= step {
		v, units = v/step, units[1:]
	}
	decimals := 0
	if v < 9.995 {
		decimals = 2
	} else if v < 99.95 {
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64) + units[0]
}

func percent(part, whole time.Duration) float64 { return 100 * float64(part) / float64(whole) }
