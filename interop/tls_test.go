package interop

import (
	"crypto/tls"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestTLS(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			eachLink(t, func(t *testing.T, l link) {
				serverTLS, clientTLS := tlsConfigs()
				clientTLS.MaxVersion = version
				client := tls.Client(l.connect(t), clientTLS)
				server := tls.Server(testkit.Accept(t, l.Listener), serverTLS)
				echoed := testkit.Go(func() error {
					defer server.Close()
					_, err := io.Copy(server, server)
					return err
				})
				require.NoError(t, client.Handshake())
				assert.Equal(t, version, client.ConnectionState().Version)

				// crypto/tls forgets a read error only if it is a temporary net.Error.
				require.NoError(t, client.SetReadDeadline(time.Now().Add(time.Millisecond)))
				_, err := client.Read(make([]byte, 1))
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
				require.NoError(t, client.SetReadDeadline(time.Now().Add(testkit.Hang)))
				testkit.RoundTrip(t, client, testkit.Pattern(large))

				require.NoError(t, client.CloseWrite())
				assert.NoError(t, testkit.Await(t, echoed))
				_, err = client.Read(make([]byte, 1))
				assert.Equal(t, io.EOF, err)
			})
		})
	}
}
