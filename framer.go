package netpoll

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/netpoll/netpoll/internal/buffer"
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
func WithFramer(f Framer) Option { return Option{func(o *options) { o.framer = f }} }

// FrameSize returns, inside OnRequest, how much of the current frame is unread:
// at first its whole size, header included. Without a [Framer] it returns zero.
func FrameSize(c Connection) int {
	core := coreOf(c)
	if core == nil || core.opts.Load().framer == nil {
		return 0
	}
	return int(max(core.more().frame.end-core.in.ReadPos(), 0))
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

// A frameScan is what a connection knows of how its input is divided.
type frameScan struct {
	frontFrame               // the handler's, while it runs
	messages   *messageQueue // only on a packet socket; guarded by the connection's lock
}

// A frontFrame is the frame at the front of the input.
type frontFrame struct {
	start, end int64 // positions in the stream; end is stale until the framer can tell
	scanned    int
	deadline   instant // zero unless the frame is incomplete; then never, if it has no time limit
	err        error   // closes the connection, once the replies to earlier frames are out
}

// never is a position that no input reaches, or a time that never comes.
const never = math.MaxInt64

// findFrame returns zero if a whole frame is buffered, and otherwise the
// position that the input must reach before it is worth asking again.
func (c *connection) findFrame(opts *options) (need int64) {
	f, start := &c.more().frame.frontFrame, c.in.ReadPos()
	if f.end <= start {
		if f.start != start {
			*f = frontFrame{start: start}
		}
		if f.err = c.measureFrame(f, opts); f.err != nil {
			return never
		}
	}
	if need = f.end; need <= start {
		need = start + int64(f.scanned) + 1
	} else if need <= c.in.WritePos() {
		if f.deadline != 0 {
			f.deadline = 0
			c.mu.Lock()
			c.in.ExpectLike(int(need - start))
			c.mu.Unlock()
		}
		return 0
	} else if size := int(need - start); size > buffer.ReadSize {
		c.mu.Lock()
		need = start + int64(c.reserve(size))
		c.mu.Unlock()
	}
	if f.deadline == 0 {
		if f.deadline = expiry(&c.readTimeout); f.deadline == 0 {
			f.deadline = never
		}
	}
	return need
}

func (c *connection) measureFrame(f *frontFrame, opts *options) error {
	for f.scanned < len(c.in.Window()) || c.in.LookFurther() {
		data := c.in.Window()
		size, err := opts.framer.FrameSize(data, f.scanned)
		switch {
		case errors.Is(err, ErrMessageTooLarge):
			return err
		case err != nil:
			return fmt.Errorf("%w: %w", ErrBadFrame, err)
		case size < 0:
			return fmt.Errorf("%w: size %d", ErrBadFrame, size)
		case size > opts.maxMessage:
			return buffer.TooLarge(int64(size), opts.maxMessage)
		case size > 0:
			f.end = f.start + int64(size)
			return nil
		}
		f.scanned = len(data)
	}
	return nil
}

// begunFrame reports whether the rest of a frame is awaited, and until when.
func (c *connection) begunFrame() (deadline instant, ok bool) {
	x := c.extras.Load()
	switch {
	case x == nil || x.frame.deadline == 0 || c.pastDrainEnd():
		return 0, false
	case x.frame.deadline == never:
		return 0, true
	}
	return x.frame.deadline, true
}
