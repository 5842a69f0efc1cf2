package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"github.com/netpoll/netpoll"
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

func (r *room) onFrame(_ context.Context, c netpoll.Connection) error { return r.receive(c, nil) }

// receive handles one frame. If c is partway through a message, begun holds its fragments so far.
func (r *room) receive(c netpoll.Connection, begun *ws.Frame) error {
	header, _ := ws.ReadHeader(c) // the framer has seen the whole frame, so these neither wait nor fail
	payload, _ := c.Reader().Next(int(header.Length))
	ws.Cipher(payload, header.Mask, 0)
	state := ws.StateServerSide
	if begun != nil {
		state |= ws.StateFragmented
	}

	switch {
	case ws.CheckHeader(header, state) != nil:
		r.send(c, goodbye(ws.StatusProtocolError))
	case header.OpCode == ws.OpClose:
		r.send(c, goodbye(ws.StatusNormalClosure))
	case header.OpCode == ws.OpPing:
		r.send(c, ws.NewPongFrame(payload))
	case header.OpCode == ws.OpPong:
	case begun == nil && header.Fin:
		r.publish(c, ws.NewFrame(header.OpCode, true, payload))
	case begun == nil:
		// The fragments live in a handler of c's own, so other members need no state at all.
		first := ws.NewFrame(header.OpCode, true, bytes.Clone(payload))
		_ = c.SetOnRequest(func(context.Context, netpoll.Connection) error { return r.receive(c, &first) })
	case len(begun.Payload)+len(payload) > maxMessage:
		r.send(c, goodbye(ws.StatusMessageTooBig))
	case header.Fin:
		_ = c.SetOnRequest(r.onFrame)
		r.publish(c, ws.NewFrame(begun.Header.OpCode, true, append(begun.Payload, payload...)))
	default:
		begun.Payload = append(begun.Payload, payload...)
	}
	return c.Reader().Release()
}

func (r *room) publish(sender netpoll.Connection, message ws.Frame) {
	if message.Header.OpCode == ws.OpText && !utf8.Valid(message.Payload) {
		r.send(sender, goodbye(ws.StatusInvalidFramePayloadData))
	} else {
		r.broadcast(message)
	}
}
