package logging

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLimiterSaysWhatItSkipped(t *testing.T) {
	var out strings.Builder
	Set(Text(&out))
	var l Limiter
	for period := 0; period < 2; period++ {
		for i := 0; i < 5; i++ {
			l.Warn(2, time.Hour, "trouble", "i", i)
		}
		l.periodEnd = l.periodEnd.Add(-time.Hour)
	}
	var got []string
	for _, line := range strings.Split(strings.TrimSpace(out.String()), "\n") {
		_, attrs, _ := strings.Cut(line, "level=WARN msg=trouble ")
		got = append(got, attrs)
	}
	assert.Equal(t, []string{"i=0", "i=1", "i=0 skipped=3", "i=1"}, got)
}

func TestPrintable(t *testing.T) {
	assert.Equal(t, `it's "naïve"`, Printable(`it's "naïve"`))
	assert.Equal(t, `a\nb\x1b[2J\u202e`+"\ufffd", Printable("a\nb\x1b[2J\u202e\x9b"))
	assert.Equal(t, strings.Repeat("x", maxPeerText)+"...", Printable(strings.Repeat("x", 64<<10)))
}
