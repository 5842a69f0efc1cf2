package netpoll_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestReadsStayLargeAtTheMessageLimit(t *testing.T) {
	const frame, consumed = 32, 512 * kiB
	for name, limit := range map[string]int{"at the read limit": miB, "below the read limit": 64 * kiB} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			data := testkit.Pattern(4 * miB)
			c := sendingPair(t, data, netpoll.WithMaxMessageSize(limit))
			awaitLen(t, c, limit)

			r, refills := c.Reader(), 0
			for at := 0; at < consumed; at += frame {
				before := r.Len()
				expectNext(t, r, data[at:at+frame])
				after := r.Len()
				if after > before-frame {
					refills++
				}
				require.LessOrEqual(t, after, limit)
			}
			require.Less(t, refills, consumed/(2*kiB), "reads for %d frames", consumed/frame)
			expectNext(t, r, data[consumed:][:limit]) // a reader who waits is given all that the limit allows
		})
	}
}
