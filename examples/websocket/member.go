package main

import (
	"bytes"
	"errors"
	"io"
	"sync/atomic"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/mux"
)

// framer finds the end of a WebSocket frame.
type framer struct{}

func (framer) FrameSize(data []byte, _ int) (int, error) {
	r := bytes.NewReader(data)
	header, err := ws.ReadHeader(r)
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return 0, nil
	case err != nil:
		return 0, err
	case header.Length > maxMessage:
		return 0, netpoll.ErrMessageTooLarge
	}
	return len(data) - r.Len() + int(header.Length), nil
}

// A member is one client.
type member struct {
	conn    netpoll.Connection
	outbox  *mux.ShardQueue // has a goroutine only while it has something to send
	backlog atomic.Int64

	// Only OnRequest uses these, and its calls never overlap.
	state   ws.State
	opCode  ws.OpCode
	message []byte
}

// receive handles a frame, and returns the message that it completes, if any.
func (m *member) receive(frame ws.Frame) (message ws.Frame, ok bool) {
	header := frame.Header
	if ws.CheckHeader(header, m.state) != nil {
		m.dismiss(ws.StatusProtocolError)
		return message, false
	}
	payload := ws.UnmaskFrameInPlace(frame).Payload
	switch header.OpCode {
	case ws.OpPing:
		m.send(ws.MustCompileFrame(ws.NewPongFrame(payload)))
	case ws.OpClose:
		m.dismiss(ws.StatusNormalClosure)
	case ws.OpText, ws.OpBinary:
		m.opCode = header.OpCode
		return m.assemble(payload, header.Fin)
	case ws.OpContinuation:
		return m.assemble(payload, header.Fin)
	}
	return message, false
}

func (m *member) assemble(fragment []byte, last bool) (message ws.Frame, ok bool) {
	m.message = append(m.message, fragment...)
	switch {
	case len(m.message) > maxMessage:
		m.dismiss(ws.StatusMessageTooBig)
	case !last:
		m.state = m.state.Set(ws.StateFragmented)
	case m.opCode == ws.OpText && !utf8.Valid(m.message):
		m.dismiss(ws.StatusInvalidFramePayloadData)
	default:
		message, ok = ws.NewFrame(m.opCode, true, m.message), true
		m.message, m.state = nil, ws.StateServerSide
	}
	return message, ok
}

// send queues a frame and never waits. It drops a member that is too far behind.
func (m *member) send(frame []byte) {
	size := int64(len(frame)) + 64 // its place in the queue counts too
	if m.backlog.Add(size) > maxBacklog {
		m.conn.Close()
		return
	}
	m.outbox.Add(func() (netpoll.Writer, bool) {
		m.backlog.Add(-size)
		buf := netpoll.NewLinkBuffer()
		_, err := buf.WriteBinary(frame) // members share a long frame, uncopied
		return buf, err != nil
	})
}

// dismiss sends what is queued and a close frame, and closes the connection.
func (m *member) dismiss(status ws.StatusCode) {
	m.send(ws.MustCompileFrame(ws.NewCloseFrame(ws.NewCloseFrameBody(status, ""))))
	m.outbox.Close()
	m.conn.Close()
}
