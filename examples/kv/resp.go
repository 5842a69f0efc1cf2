package main

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/netpoll/netpoll"
)

const (
	maxCommand = 16 << 20
	maxInline  = 4 << 10

	// maxArgs also bounds the cost of parsing a partial command again as it
	// grows: a parse visits each argument's length, and none of its bytes.
	maxArgs = 1024
)

var errProtocol = errors.New("protocol error")

// commandFramer finds the end of a command.
type commandFramer struct{}

func (commandFramer) FrameSize(data []byte, _ int) (int, error) {
	_, size, err := parse(data, make([][]byte, 0, 4))
	return size, err
}

// parse appends to args the words of the first command in data, without copying
// them. The size is zero unless the command is whole and valid.
func parse(data []byte, args [][]byte) (_ [][]byte, size int, err error) {
	if len(data) == 0 || data[0] != '*' {
		return parseInline(data, args)
	}
	count, size, err := parseLength(data, '*', maxArgs)
	if size == 0 {
		return nil, 0, err
	}
	for ; count > 0; count-- {
		length, header, err := parseLength(data[size:], '$', maxCommand)
		start, end := size+header, size+header+length
		if size = end + 2; header == 0 || size > len(data) {
			return nil, 0, err
		}
		if string(data[end:size]) != "\r\n" {
			return nil, 0, errProtocol
		}
		args = append(args, data[start:end])
	}
	return args, size, nil
}

// parseInline reads a line of words, as typed into telnet. It knows no quotes.
func parseInline(data []byte, args [][]byte) (_ [][]byte, size int, err error) {
	size = bytes.IndexByte(data[:min(len(data), maxInline)], '\n') + 1
	if size == 0 && len(data) >= maxInline {
		return nil, 0, netpoll.ErrMessageTooLarge
	}
	return append(args, bytes.Fields(data[:size])...), size, nil
}

// parseLength reads a line such as "$5\r\n". Its size is zero unless it is whole and valid.
func parseLength(data []byte, prefix byte, limit int) (n, size int, err error) {
	const maxDigits = 8
	if len(data) > 0 && data[0] != prefix {
		return 0, 0, errProtocol
	}
	end := 1
	for ; end < len(data) && end <= maxDigits && '0' <= data[end] && data[end] <= '9'; end++ {
		n = 10*n + int(data[end]-'0')
	}
	switch {
	case n > limit:
		return 0, 0, netpoll.ErrMessageTooLarge
	case end+2 > len(data):
		return 0, 0, nil
	case end == 1 || string(data[end:end+2]) != "\r\n":
		return 0, 0, errProtocol
	}
	return n, end + 2, nil
}

// A reply encodes an answer. It drops errors: a Writer fails only once its
// connection has, and then Flush fails too.
type reply struct{ w netpoll.Writer }

func (r reply) raw(s string) { _, _ = r.w.WriteString(s) }

func (r reply) integer(n int64) { r.number(':', n) }

// bulk sends a long s from where it lies, with no copy.
func (r reply) bulk(s string) {
	r.number('$', int64(len(s)))
	r.raw(s)
	r.raw("\r\n")
}

func (r reply) number(prefix byte, n int64) {
	line := strconv.AppendInt(append(make([]byte, 0, 24), prefix), n, 10)
	line = append(line, "\r\n"...)
	buf, _ := r.w.Malloc(len(line))
	copy(buf, line)
}
