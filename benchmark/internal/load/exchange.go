package load

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// An exchange is a volley of requests and the bytes that must come back.
type exchange struct{ request, reply []byte }

func exchanges(spec work.Spec) ([]exchange, error) {
	switch spec.Protocol {
	case work.HTTP:
		request := []byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
		reply, err := sampleHTTP(spec, request)
		return []exchange{{request, reply}}, err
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

// sampleHTTP returns the raw bytes of one valid response. Headers differ from server to server,
// but none sends a date, so every later response must equal this one.
func sampleHTTP(spec work.Spec, request []byte) ([]byte, error) {
	conn, err := net.Dial(spec.Network, spec.Addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := conn.Write(request); err != nil {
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
	return raw.Bytes(), work.Check(body, []byte(work.Greeting))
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
