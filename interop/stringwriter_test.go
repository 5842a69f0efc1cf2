package interop

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

// The standard library prefers WriteString to Write where there is one, and
// knows nothing of a Flush to follow it.
func TestStringsAreSent(t *testing.T) {
	text := strings.Repeat("more than bufio holds ", 300)
	for name, write := range map[string]func(io.Writer) error{
		"io.WriteString": func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return err
		},
		"io.Copy": func(w io.Writer) error {
			_, err := io.Copy(w, strings.NewReader(text))
			return err
		},
		"bufio.Writer": func(w io.Writer) error {
			buffered := bufio.NewWriter(w)
			_, _ = buffered.WriteString(text) // Flush repeats its error
			return buffered.Flush()
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachLink(t, func(t *testing.T, l link) {
				for _, clientWrites := range []bool{true, false} {
					from, to := l.connect(t), testkit.Accept(t, l.Listener)
					if !clientWrites {
						from, to = to, from
					}
					require.NoError(t, write(from))
					require.NoError(t, from.Close())
					testkit.Expect(t, to, text)
				}
			})
		})
	}
}
