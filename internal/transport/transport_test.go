package transport

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/big"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/block"
)

// notices is an Owner that queues what it is told.
type notices chan Readiness

func (notices) Register(int, Readiness, Readiness) error { return errors.ErrUnsupported }
func (n notices) Notice(what Readiness)                  { n <- what }
func (notices) Protect(code func())                      { code() }

func (n notices) expect(t *testing.T, want Readiness) {
	t.Helper()
	select {
	case got := <-n:
		require.Equal(t, want, got)
	case <-time.After(20 * time.Second):
		t.Fatal("the owner was told nothing")
	}
}

func chain(pieces ...string) (head *block.Block) {
	for i := len(pieces) - 1; i >= 0; i-- {
		b := block.Copy([]byte(pieces[i]))
		head, b.Next = b, head
	}
	return head
}

func pipedStream(t *testing.T) (*Stream, notices, net.Conn) {
	t.Helper()
	ours, peer := net.Pipe()
	owner := make(notices, 8)
	s := NewStream(ours, owner, false)
	t.Cleanup(func() { s.Close(false) })
	return s, owner, peer
}

func TestStreamReportsRoomThatItHasAlready(t *testing.T) {
	s, owner, _ := pipedStream(t)
	require.NoError(t, s.Watch(owner, Writable))
	owner.expect(t, Writable)
}

func TestStreamGivesInputInPiecesAndThenTheEnd(t *testing.T) {
	s, owner, peer := pipedStream(t)
	p := make([]byte, 3)
	require.NoError(t, s.Watch(owner, Readable))
	_, err := s.Recv(p)
	require.Equal(t, ErrWouldBlock, err)

	_, err = io.WriteString(peer, "hello")
	require.NoError(t, err)
	owner.expect(t, Readable)
	n, err := s.Recv(p)
	require.NoError(t, err)
	assert.Equal(t, "hel", string(p[:n]))
	n, err = s.Recv(p)
	assert.Equal(t, ErrWouldBlock, err)
	assert.Equal(t, "lo", string(p[:n]))

	require.NoError(t, peer.Close())
	owner.expect(t, Readable|HungUp)
	_, err = s.Recv(p)
	assert.Equal(t, io.EOF, err)
}

func TestStreamSendsACopyAndCountsItUntilItIsWritten(t *testing.T) {
	s, owner, peer := pipedStream(t)
	head := chain("-one", "two")
	n, err := s.Send(head, 1, false)
	require.Equal(t, ErrWouldBlock, err)
	require.Equal(t, 6, n)
	clear(head.Buf)
	assert.Equal(t, Undelivered{Ours: 6}, s.Undelivered(false))
	n, err = s.Send(chain("more"), 0, false)
	assert.True(t, n == 0 && err == ErrWouldBlock, "a second write began")

	got := make([]byte, 6)
	_, err = io.ReadFull(peer, got)
	require.NoError(t, err)
	assert.Equal(t, "onetwo", string(got))
	owner.expect(t, Writable)
	assert.True(t, s.Undelivered(false).None())
}

func TestStreamKeepsAFailedWriteAndRefusesWhatItCannotDo(t *testing.T) {
	s, owner, peer := pipedStream(t)
	assert.ErrorIs(t, s.CloseWrite(), errors.ErrUnsupported)
	assert.ErrorIs(t, s.Detach(), errors.ErrUnsupported)
	assert.Equal(t, -1, s.FD())

	require.NoError(t, peer.Close())
	_, _ = s.Send(chain("lost"), 0, false)
	owner.expect(t, Writable)
	_, err := s.Send(nil, 0, false)
	assert.ErrorIs(t, err, io.ErrClosedPipe)
	assert.Equal(t, 4, s.Undelivered(false).Ours)
}

// A tube is a Layer in memory, which takes as much output as it has room for.
type tube struct {
	in, out *bytes.Buffer
	room    int
	shut    bool
}

func (u *tube) Recv(p []byte) (int, error) {
	if u.in.Len() == 0 {
		return 0, ErrWouldBlock
	}
	return u.in.Read(p)
}

func (u *tube) Send(head *block.Block, offset int, _ bool) (int, error) {
	if head == nil {
		return 0, nil
	}
	if u.room == 0 {
		return 0, ErrWouldBlock
	}
	p := head.Bytes()[offset:]
	p = p[:min(len(p), u.room)]
	u.room -= len(p)
	return u.out.Write(p)
}

func (u *tube) CloseWrite() error          { u.shut = true; return nil }
func (*tube) Undelivered(bool) Undelivered { return Undelivered{} }

// A pipeEnd carries a handshake, which so leaves the tubes alone.
type pipeEnd struct{ net.Conn }

func (e pipeEnd) Await(_ Layer, p []byte) (int, error) { return e.Read(p) }

// securedPair returns the two ends of a session, with the tube beneath the client.
func securedPair(t *testing.T) (client, server *TLS, beneath *tube) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)

	a, b := net.Pipe()
	up, down := new(bytes.Buffer), new(bytes.Buffer)
	beneath = &tube{in: down, out: up}
	failed := make(chan error, 1)
	go func() {
		var err error
		config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, SessionTicketsDisabled: true}
		server, err = Handshake(context.Background(), pipeEnd{b}, &tube{in: up, out: down, room: 1 << 20}, nil, config, false)
		failed <- err
	}()
	client, err = Handshake(context.Background(), pipeEnd{a}, beneath, nil, &tls.Config{InsecureSkipVerify: true}, true)
	require.NoError(t, err)
	require.NoError(t, <-failed)

	client.Start(nil)
	server.Start(nil)
	return client, server, beneath
}

func TestTLSRecordsPassAByteAtATime(t *testing.T) {
	client, server, beneath := securedPair(t)
	n, err := client.Send(chain("one", "two"), 0, false)
	require.Equal(t, 6, n)
	require.Equal(t, ErrWouldBlock, err, "the record has not left")

	p := make([]byte, 16)
	for left := client.Undelivered(false).Ours; left > 0; left-- {
		n, err = server.Recv(p)
		require.True(t, n == 0 && err == ErrWouldBlock, "%d bytes short of a record: %d, %v", left, n, err)
		beneath.room = 1
		_, _ = client.Send(nil, 0, false)
	}
	n, _ = server.Recv(p)
	assert.Equal(t, "onetwo", string(p[:n]))
	assert.True(t, client.Undelivered(false).None())
}

func TestTLSEndsAfterItsBacklog(t *testing.T) {
	client, server, beneath := securedPair(t)
	require.NoError(t, client.CloseWrite())
	assert.False(t, beneath.shut, "shut ahead of close_notify")
	assert.True(t, client.Undelivered(false).None(), "close_notify counts as output")

	beneath.room = 1 << 10
	_, err := client.Send(nil, 0, false)
	require.NoError(t, err)
	assert.True(t, beneath.shut)
	_, err = server.Recv(make([]byte, 1))
	assert.Equal(t, io.EOF, err)
}

func TestTLSErrorsLast(t *testing.T) {
	client, _, beneath := securedPair(t)
	beneath.in.WriteString("not a record")
	for i := 0; i < 2; i++ {
		_, err := client.Recv(make([]byte, 1))
		require.Error(t, err)
		assert.NotEqual(t, ErrWouldBlock, err)
	}
}

// packets is a Socket that gives these messages, and then empty ones without end.
type packets struct {
	Socket
	messages []string
}

func (p *packets) RecvMessage() (*block.Block, error) {
	if len(p.messages) == 0 {
		return block.Get(0), nil
	}
	b := chain(p.messages[0])
	p.messages = p.messages[1:]
	return b, nil
}

func TestPacketStreamKeepsTheRestOfAMessageAndEndsAFloodOfEmptyOnes(t *testing.T) {
	s := &PacketStream{Socket: &packets{messages: []string{"hello", "", "!"}}}
	var (
		got []byte
		err error
	)
	for reads, p := 0, make([]byte, 2); err == nil && reads < 100; reads++ {
		var n int
		n, err = s.Recv(p)
		got = append(got, p[:n]...)
	}
	assert.Equal(t, "hello!", string(got))
	assert.Equal(t, io.ErrNoProgress, err)
}
