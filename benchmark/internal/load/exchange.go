package load

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// An exchange is a volley of requests and the bytes that must come back.
type exchange struct{ request, reply []byte }

// exchanges returns what a new connection begins with. Only in a room do others follow.
func exchanges(spec work.Spec) ([]exchange, error) {
	switch spec.Protocol {
	case work.HTTP:
		return sampleHTTP(spec, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
	case work.Room:
		return sampleHTTP(spec, upgradeRequest)
	case work.Download:
		return []exchange{{[]byte{0}, work.Noise(spec.Size, 0)}}, nil
	default:
		var all []exchange
		for _, volley := range spec.Volleys() {
			all = append(all, exchange{volley, volley})
		}
		return all, nil
	}
}

// sampleHTTP makes one request, and returns it with the raw bytes of its response, if that is valid.
// Headers differ from server to server, but every later response must equal this one, save for its date.
func sampleHTTP(spec work.Spec, request string) ([]exchange, error) {
	conn, err := net.DialTimeout(spec.Network, spec.Addr, patience)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, request); err != nil {
		return nil, err
	}
	var raw bytes.Buffer
	response, err := http.ReadResponse(bufio.NewReader(io.TeeReader(conn, &raw)), nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	status, got, want := http.StatusOK, string(body), work.Greeting
	if spec.Protocol == work.Room {
		status, got, want = http.StatusSwitchingProtocols, response.Header.Get("Sec-WebSocket-Accept"), upgradeAccept
	}
	if response.StatusCode != status || got != want {
		return nil, fmt.Errorf("%w: %q", work.ErrCorrupt, raw.Bytes())
	}
	return []exchange{{[]byte(request), raw.Bytes()}}, nil
}

// dateFromEnd returns how far before the end of an HTTP response its date begins, or 0 if it has none.
func dateFromEnd(response []byte) int {
	_, rest, _ := bytes.Cut(response, []byte("\r\nDate: "))
	return len(rest)
}

// checkOrdered reports whether got is the start of rest, which is what remains of a reply. It skips
// a date that begins date bytes before the end of the reply, by overwriting that part of got.
func checkOrdered(got, rest []byte, date int) error {
	if date > 0 {
		start := len(rest) - date
		if from, to := max(start, 0), min(start+len(http.TimeFormat), len(got)); from < to {
			copy(got[from:to], rest[from:to])
		}
	}
	return work.Check(got, rest[:len(got)])
}

// checkUnordered reports whether got holds each frame of want exactly once.
func checkUnordered(got, want []byte, size int) error {
	var seen [256]bool
	for frame := range slices.Chunk(got, size) {
		position := int(frame[work.PrefixSize])
		if position*size >= len(want) || seen[position] || !bytes.Equal(frame, want[position*size:][:size]) {
			return work.ErrCorrupt
		}
		seen[position] = true
	}
	return nil
}
