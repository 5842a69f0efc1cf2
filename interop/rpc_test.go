package interop

import (
	"net/rpc"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

type rpcEcho struct{}

func (rpcEcho) Echo(request []byte, reply *[]byte) error {
	*reply = request
	return nil
}

func TestRPC(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		server := rpc.NewServer()
		require.NoError(t, server.RegisterName("Test", rpcEcho{}))
		client := rpc.NewClient(l.connect(t))
		conn := testkit.Accept(t, l.Listener)
		go server.ServeConn(conn)

		const calls = 100
		done := make(chan *rpc.Call, calls)
		for i := range calls {
			client.Go("Test.Echo", testkit.Pattern(1+i*i*10), new([]byte), done)
		}
		for range calls {
			call := testkit.Await(t, done)
			require.NoError(t, call.Error)
			testkit.SameBytes(t, call.Args.([]byte), *call.Reply.(*[]byte))
		}

		require.NoError(t, conn.Close())
		assert.Error(t, client.Call("Test.Echo", []byte("x"), new([]byte)))
	})
}
