package netpoll

import (
	"bytes"
	"errors"
	"fmt"
	"math"
)

// A Framer finds where frames end. It is shared by connections, so it must keep no state.
type Framer interface {
	// FrameSize is given the buffered bytes from a frame's first one on; they may
	// be less than the frame, or more. It returns the size of the whole frame,
	// which may exceed len(data), or zero if it cannot tell yet. Earlier calls
	// for this frame saw data[:scanned], so a search can resume there.
	// An error closes the connection. It must not keep or change data.
	FrameSize(data []byte, scanned int) (int, error)
}

// WithFramer has OnRequest called only when a whole frame is buffered, so that a
// slow sender holds no goroutine. The handler reads as usual, and [FrameSize]
// tells it how much. The read timeout, if set, bounds how long a begun frame may take.
//
// A frame that is too large, too slow or invalid closes the connection, after
// the frames before it are served: see [CloseCause].
func WithFramer(f Framer) Option {
	return Option{func(s *settings) { s.callbacks.ownRare().framer = f }}
}

// SetFramer changes c's [Framer] from the next frame on, and nil removes it. It may be
// called from anywhere. In OnRequest, [FrameSize] goes on describing the current frame.
//
// The next frame is the first of which nothing has been consumed, so a handler may
// look at the input, set a Framer and return. If that frame has begun to arrive, its
// time limit is not extended.
func SetFramer(c Connection, f Framer) error {
	core := coreOf(c)
	if core == nil {
		return Exception(ErrUnsupported, "SetFramer on this connection")
	}
	if err := validateFramer(f); err != nil {
		return err
	}
	if core.state.has(closed) {
		return core.lockedClosedError("when set framer")
	}
	if f == nil {
		f = noFramer{}
	}
	core.changeCallbacks(func(own *callbacks) {
		own.ownRare().framer = f
		own.replacements++
		core.keepRequests().need = 0 // a running handler needs them attached from now on
	})
	return nil
}

// noFramer takes the place of a Framer that was removed, whose last frame may be partly unread.
type noFramer struct{}

func (noFramer) FrameSize([]byte, int) (int, error) { return 0, nil }

// validateFramer checks the fields of this package's Framers.
func validateFramer(f Framer) error {
	if f, ok := f.(interface{ validate() error }); ok {
		return f.validate()
	}
	return nil
}

// FrameSize returns, inside OnRequest, how much of the current frame is unread:
// at first its whole size, header included. Without a [Framer] it returns zero.
// It must not be called from anywhere else.
func FrameSize(c Connection) int {
	core := coreOf(c)
	if core == nil || core.callbacks().framer == nil || !core.state.has(serving) {
		return 0
	}
	return int(max(core.peekRequests().frame.end-core.in.ReadPos(), 0))
}

// LengthField is the [Framer] for frames that state their length in an unsigned
// integer. A frame is Offset + Width + that value + Adjust bytes long.
type LengthField struct {
	Offset       int // bytes before the field
	Width        int // 1, 2, 3, 4 or 8
	Adjust       int // header bytes after the field, less any bytes before that the value counts
	LittleEndian bool
}

func (f LengthField) validate() error {
	switch {
	case f.Width < 1 || (f.Width > 4 && f.Width != 8):
		return fmt.Errorf("netpoll: LengthField.Width is %d, not 1, 2, 3, 4 or 8", f.Width)
	case f.Offset < 0 || f.Offset > defaultMaxMessage:
		return fmt.Errorf("netpoll: LengthField.Offset %d is out of range", f.Offset)
	case f.Adjust < -defaultMaxMessage || f.Adjust > defaultMaxMessage:
		return fmt.Errorf("netpoll: LengthField.Adjust %d is out of range", f.Adjust)
	}
	return nil
}

// FrameSize implements [Framer].
func (f LengthField) FrameSize(data []byte, _ int) (int, error) {
	if err := f.validate(); err != nil {
		return 0, err
	}
	header := f.Offset + f.Width
	if len(data) < header {
		return 0, nil
	}
	var value uint64
	for i, b := range data[f.Offset:header] {
		if f.LittleEndian {
			value |= uint64(b) << (8 * i)
		} else {
			value = value<<8 | uint64(b)
		}
	}
	if value > uint64(math.MaxInt-header-max(f.Adjust, 0)) {
		return 0, fmt.Errorf("%w: length %d is past any limit", ErrMessageTooLarge, value)
	}
	if int(value)+f.Adjust < 0 {
		return 0, fmt.Errorf("length %d is less than the frame's own header", value)
	}
	return header + int(value) + f.Adjust, nil
}

// Delimiter is the [Framer] for frames that end with Bytes, which count as part of the frame.
type Delimiter struct{ Bytes []byte }

func (d Delimiter) validate() error {
	if len(d.Bytes) == 0 {
		return errors.New("netpoll: Delimiter.Bytes is empty")
	}
	return nil
}

// FrameSize implements [Framer].
func (d Delimiter) FrameSize(data []byte, scanned int) (int, error) {
	if err := d.validate(); err != nil {
		return 0, err
	}
	from := max(scanned-len(d.Bytes)+1, 0)
	if i := bytes.Index(data[from:], d.Bytes); i >= 0 {
		return from + i + len(d.Bytes), nil
	}
	return 0, nil
}
