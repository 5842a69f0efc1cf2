package nethttp

// A proof follows what net/http does with a connection, to find the Read during
// which it holds no byte of a request. The package's doc comment has the argument.
// The zero proof is for a connection that net/http has yet to read.
type proof struct {
	bufferStart *byte // where the first Read went; it is only ever compared
	step        step
}

// A step is how far net/http has come between two requests.
type step uint8

const (
	inRequest step = iota // or in doubt
	reportedIdle
	awaitingRequest // the idle deadline is set, and the header deadline is not
)

func (f *proof) noteIdle() { f.step = reportedIdle }

func (f *proof) noteReadDeadline() {
	if f.step == reportedIdle {
		f.step = awaitingRequest
	} else {
		f.step = inRequest
	}
}

// noteRead reports whether net/http, which is about to read into p, holds nothing.
func (f *proof) noteRead(p []byte) (holdsNothing bool) {
	if len(p) == 0 {
		return false
	}
	if f.bufferStart == nil {
		f.bufferStart = &p[0]
	}
	return f.step == awaitingRequest && &p[0] == f.bufferStart
}
