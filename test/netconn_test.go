package test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestReadGivesWhatIsBufferedThenBareEOF(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		n, err := c.Read(nil)
		require.NoError(t, err)
		assert.Zero(t, n)

		testkit.Send(t, peer, "abc")
		p := make([]byte, 8)
		n, err = c.Read(p)
		require.NoError(t, err)
		assert.Equal(t, "abc", string(p[:n]))

		require.NoError(t, peer.Close())
		assert.Same(t, io.EOF, testkit.Await(t, testkit.GoRead(c)))
		assert.Same(t, io.EOF, testkit.Await(t, testkit.GoRead(c)))
	})
}

func TestReadReportsAReset(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Reset(t, peer)
	err := testkit.Await(t, testkit.GoRead(c))
	assert.ErrorIs(t, err, socketErrno(syscall.ECONNRESET, 10054))
	assert.NotErrorIs(t, err, io.EOF)
}

func TestNetHTTPRunsOnOurListenerAndDialer(t *testing.T) {
	testkit.CheckLeaks(t)
	ln := testkit.Listen(t, "tcp")
	server := &http.Server{ReadHeaderTimeout: testkit.Hang, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.RemoteAddr)
	})}
	served := testkit.Go(func() error { return server.Serve(ln) })
	transport := &http.Transport{DialContext: netpoll.DialContext, MaxConnsPerHost: 1}
	defer transport.CloseIdleConnections()

	testkit.TimedTrial(t, testkit.HTTPReuseWait/2, func() error {
		clients := map[string]int{}
		for i := 0; i < 10; i++ {
			response, err := (&http.Client{Transport: transport, Timeout: testkit.Hang}).Get("http://" + ln.Addr().String())
			require.NoError(t, err)
			body, err := io.ReadAll(response.Body)
			require.NoError(t, errors.Join(err, response.Body.Close()))
			clients[string(body)]++
		}
		if len(clients) != 1 {
			return fmt.Errorf("the connection was not kept alive: %v", clients)
		}
		return nil
	})
	require.NoError(t, server.Close())
	assert.ErrorIs(t, testkit.Await(t, served), http.ErrServerClosed)
}
