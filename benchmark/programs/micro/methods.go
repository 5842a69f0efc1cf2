package main

import (
	"log"
	"unsafe"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpoll"
)

var (
	allSizes = []int{16, kib, 64 * kib, 16 * mib}
	oneByte  = []int{1}
)

// Each reader consumes n bytes.
var readers = []struct {
	name  string
	sizes []int
	call  func(r netpoll.Reader, n int)
}{
	{"Next", allSizes, func(r netpoll.Reader, n int) { expect(len(child.Must(r.Next(n))), n) }},
	{"Peek+Skip", allSizes, func(r netpoll.Reader, n int) {
		expect(len(child.Must(r.Peek(n))), n)
		child.Check(r.Skip(n))
	}},
	{"Skip", allSizes, func(r netpoll.Reader, n int) { child.Check(r.Skip(n)) }},
	{"Until", allSizes, func(r netpoll.Reader, n int) { expect(len(child.Must(r.Until('\n'))), n) }},
	{"ReadBinary", allSizes, func(r netpoll.Reader, n int) { expect(len(child.Must(r.ReadBinary(n))), n) }},
	{"ReadString", allSizes, func(r netpoll.Reader, n int) { expect(len(child.Must(r.ReadString(n))), n) }},
	{"ReadByte", oneByte, func(r netpoll.Reader, _ int) { expect(int(child.Must(r.ReadByte())), '\n') }},
	{"Slice", allSizes, func(r netpoll.Reader, n int) {
		part := child.Must(r.Slice(n))
		child.Check(part.Skip(n))
		child.Check(part.Release())
	}},
}

// Each writer adds len(p) pending bytes.
var writers = []struct {
	name  string
	sizes []int
	call  func(w netpoll.Writer, p []byte)
}{
	{"Malloc+copy", allSizes, put},
	{"MallocAck", allSizes, func(w netpoll.Writer, p []byte) {
		pending := w.MallocLen()
		child.Must(w.Malloc(len(p) + 8))
		child.Check(w.MallocAck(pending + len(p)))
	}},
	{"WriteBinary", allSizes, func(w netpoll.Writer, p []byte) { child.Must(w.WriteBinary(p)) }},
	{"WriteString", allSizes, func(w netpoll.Writer, p []byte) { child.Must(w.WriteString(unsafe.String(&p[0], len(p)))) }},
	{"WriteByte", oneByte, func(w netpoll.Writer, p []byte) { child.Check(w.WriteByte(p[0])) }},
	{"WriteDirect", allSizes, func(w netpoll.Writer, p []byte) {
		put(w, p[:8])
		child.Check(w.WriteDirect(p[8:], 4))
	}},
	{"Append", allSizes, appendCopy},
	{"Flush", allSizes[:2], func(w netpoll.Writer, p []byte) {
		put(w, p)
		child.Check(w.Flush())
	}},
}

func put(w netpoll.Writer, p []byte) { copy(child.Must(w.Malloc(len(p))), p) }

// appendCopy gives p a block of its own.
func appendCopy(w netpoll.Writer, p []byte) {
	other := netpoll.NewLinkBuffer(len(p))
	put(other, p)
	child.Check(w.Append(other))
}

func expect(got, want int) {
	if got != want {
		log.Fatalf("got %d, want %d", got, want)
	}
}
