package work

import "encoding/binary"

// WebSocketFrame encodes a whole message. A client gives a mask of four bytes, and a server none.
func WebSocketFrame(opCode byte, payload, mask []byte) []byte {
	const final, masked = 0x80, 0x80
	frame := append(make([]byte, 0, 14+len(payload)), final|opCode)
	switch n := len(payload); {
	case n < 126:
		frame = append(frame, byte(n))
	case n < 1<<16:
		frame = binary.BigEndian.AppendUint16(append(frame, 126), uint16(n))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, 127), uint64(n))
	}
	if mask == nil {
		return append(frame, payload...)
	}
	frame[1] |= masked
	frame = append(frame, mask...)
	for i, b := range payload {
		frame = append(frame, b^mask[i%4])
	}
	return frame
}
