package buffer

import "math"

// Messages records where the messages of a packet socket end, for an [Input] that
// holds their bytes as one stream. It lists those not yet read to their end.
// Its user's lock guards it.
type Messages struct {
	// sizes[head:] are the messages. A negative entry counts a run of empty ones,
	// so that a limit on the bytes in the stream bounds the list too.
	sizes     []int32
	head      int
	start     int64 // where in the stream the first of them begins
	tookEmpty bool  // see TookEmpty
}

// Add records the next message, which may be empty.
func (q *Messages) Add(size int) {
	switch last := len(q.sizes) - 1; {
	case size > 0:
		q.sizes = append(q.sizes, int32(size))
	case last >= q.head && q.sizes[last] < 0 && q.sizes[last] > math.MinInt32:
		q.sizes[last]--
	default:
		q.sizes = append(q.sizes, -1)
	}
}

// Trim forgets the messages that lie before a position in the stream.
func (q *Messages) Trim(position int64) {
	for ; q.head < len(q.sizes) && q.start < position; q.head++ {
		end := q.start + int64(max(q.sizes[q.head], 0))
		if end > position {
			break
		}
		q.start = end
	}
	// Once half of the list is dead, move the rest to the start, or to a smaller array.
	if live := q.sizes[q.head:]; len(live) <= q.head {
		const small = 256
		if q.sizes = q.sizes[:0]; cap(q.sizes) > max(small, 4*len(live)) {
			q.sizes = nil
		}
		q.sizes, q.head = append(q.sizes, live...), 0
	}
}

// Next returns how much of the message at position is unread, or false if there is
// none. Reading an empty message does not advance the position, so Next removes
// such a message as it returns it.
func (q *Messages) Next(position int64) (size int, ok bool) {
	if q.Trim(position); q.head == len(q.sizes) {
		return 0, false
	}
	first := &q.sizes[q.head]
	if *first > 0 {
		return int(q.start + int64(*first) - position), true
	}
	q.tookEmpty = true
	if *first++; *first == 0 {
		q.head++
	}
	return 0, true
}

// TookEmpty reports whether Next has removed an empty message since the last call.
func (q *Messages) TookEmpty() bool {
	took := q.tookEmpty
	q.tookEmpty = false
	return took
}
