package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/benchmark/internal/child"
)

// invented has ours at twice upstream's rate and a tenth of its memory, between nbio and gnet.
func invented(t *testing.T) ([]row, results) {
	rows, err := selectRows([]string{"crowd", "crowd-rss"})
	require.NoError(t, err)
	all := results{}
	for name, v := range map[string]struct{ requests, resident int }{
		"ours": {200, 10}, "upstream": {100, 100}, "nbio": {250, 20}, "gnet": {150, 50}, "floor": {400, 5},
	} {
		all[entry{rows[0].scenario, name}] = []sample{{
			Result: child.Result{Requests: v.requests, Elapsed: time.Second, Rate: float64(v.requests)}, cpu: time.Second, resident: float64(v.resident),
		}}
	}
	return rows, all
}

func TestReport(t *testing.T) {
	text := strings.Join(strings.Fields(report(invented(t))), " ")
	assert.Contains(t, text, "| crowd | requests/s | upstream | 2.00x | the floor missed | 2.50x nbio | 4.00x | 0.80x behind |")
	assert.Contains(t, text, "| crowd-rss | resident memory | upstream | 10.0x | 21.0x missed | 5.00x nbio | 20.0x | 2.00x |")
	assert.Contains(t, text, "| speed | 1 of 14 | 2.00x | |", "a mean of some rows is not judged")
	assert.Contains(t, text, "| memory | 1 of 2 | 10.0x | |")
	assert.Contains(t, text, "| speed and memory | 2 of 16 | 4.47x | |")
}

func TestGatewaysAreJudgedByTheBestGoPeer(t *testing.T) {
	rows, err := selectRows([]string{"fan-rss"})
	require.NoError(t, err)
	all := results{}
	for name, resident := range map[string]float64{"ours": 10, "net": 100, "gws": 50, "nbio": 20, "bun": 5} {
		all[entry{rows[0].scenario, name}] = []sample{{resident: resident}}
	}
	text := strings.Join(strings.Fields(report(rows, all)), " ")
	assert.Contains(t, text, "| fan-rss | resident memory | nbio | 2.00x | 1.80x met | | 4.00x bun |")
}

func TestCharts(t *testing.T) {
	dir := t.TempDir()
	rows, all := invented(t)
	require.NoError(t, drawCharts(dir, rows, all))
	for name, label := range map[string]string{"speed.svg": "2.50x nbio", "memory.svg": "10.0 B ours"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		var svg struct {
			Labels []string `xml:"text"`
		}
		require.NoError(t, xml.Unmarshal(data, &svg))
		assert.Contains(t, svg.Labels, label)
	}
	assert.NoFileExists(t, filepath.Join(dir, "scale.svg"))
}

func TestUnknownRow(t *testing.T) {
	_, err := selectRows([]string{"many", "mnay"})
	assert.ErrorContains(t, err, `"mnay"`)
}
