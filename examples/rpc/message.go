package main

import (
	"encoding/binary"
	"errors"

	"github.com/netpoll/netpoll"
)

// A message is, on the wire:
//
//	4 bytes  the length of the text
//	8 bytes  the call's id
//	1 byte   1 if the text is an error
//	text     "method:argument" in a request, and the outcome in its reply
type message struct {
	id     uint64
	failed bool
	text   string
}

const (
	headerSize = 13
	maxText    = 1 << 20
)

var (
	framer      = netpoll.LengthField{Width: 4, Adjust: headerSize - 4}
	errTooLarge = errors.New("text is longer than 1 MiB")
)

func (m message) encode() []byte {
	frame := make([]byte, headerSize, headerSize+len(m.text))
	binary.BigEndian.PutUint32(frame, uint32(len(m.text)))
	binary.BigEndian.PutUint64(frame[4:], m.id)
	if m.failed {
		frame[12] = 1
	}
	return append(frame, m.text...)
}

// readMessage copies the text, so the message may go to another goroutine.
func readMessage(r netpoll.Reader) (m message, err error) {
	defer r.Release() //nolint:errcheck // cannot fail
	header, err := r.Next(headerSize)
	if err != nil {
		return m, err
	}
	m.id, m.failed = binary.BigEndian.Uint64(header[4:]), header[12] == 1
	m.text, err = r.ReadString(int(binary.BigEndian.Uint32(header)))
	return m, err
}
