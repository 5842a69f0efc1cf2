package logging

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/clock"
)

// This file is for events that a peer can cause, or put words in, at will.

// A Limiter bounds the rate of one kind of warning. The zero Limiter is ready, and safe from any goroutine.
type Limiter struct {
	mu        sync.Mutex
	periodEnd clock.Instant
	logged    int // in this period
	skipped   int // since the last one that was logged
}

// Warn logs a warning, unless the present period has had most of them already. The
// next that it logs says how many it has skipped.
func (l *Limiter) Warn(most int, period time.Duration, message string, attrs ...any) {
	skipped, ok := l.admit(most, period, clock.Now())
	if !ok {
		return
	}
	if skipped > 0 {
		attrs = append(attrs, "skipped", skipped)
	}
	Logger().Warn(message, attrs...)
}

func (l *Limiter) admit(most int, period time.Duration, now clock.Instant) (skipped int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now >= l.periodEnd {
		l.periodEnd, l.logged = now.Add(period), 0
	}
	if l.logged >= most {
		l.skipped++
		return 0, false
	}
	skipped, l.skipped = l.skipped, 0
	l.logged++
	return skipped, true
}

// maxPeerText is enough for any of crypto/tls's own errors.
const maxPeerText = 400

// Printable shortens text, and escapes whatever in it is not printable, so that it
// cannot forge a line or drive a terminal even through a handler that does not quote.
func Printable(text string) string {
	if len(text) > maxPeerText {
		text = text[:maxPeerText] + "..."
	}
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
