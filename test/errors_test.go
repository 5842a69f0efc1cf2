package test

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
)

func TestExceptionWrapsAnErrno(t *testing.T) {
	assert.Equal(t, 0xFF, netpoll.ErrnoMask)
	for _, tc := range []struct {
		errno, value syscall.Errno
		text         string
		timeout      bool
	}{
		{netpoll.ErrConnClosed, 0x101, "connection has been closed", false},
		{netpoll.ErrReadTimeout, 0x102, "connection read timeout", true},
		{netpoll.ErrDialTimeout, 0x103, "dial wait timeout", true},
		{netpoll.ErrDialNoDeadline, 0x104, "dial no deadline", false},
		{netpoll.ErrUnsupported, 0x105, "netpoll does not support", false},
		{netpoll.ErrEOF, 0x106, "EOF", false},
		{netpoll.ErrWriteTimeout, 0x107, "connection write timeout", true},
		{netpoll.ErrConcurrentAccess, 0x108, "concurrent connection access", false},
		{syscall.EPIPE, syscall.EPIPE, syscall.EPIPE.Error(), false},
		{syscall.ETIMEDOUT, syscall.ETIMEDOUT, syscall.ETIMEDOUT.Error(), true},
		{0x1FF, 0x1FF, syscall.Errno(0x1FF).Error(), false},
	} {
		t.Run(tc.text, func(t *testing.T) {
			assert.Equal(t, tc.value, tc.errno)
			assert.EqualError(t, netpoll.Exception(tc.errno, ""), tc.text)
			err := netpoll.Exception(tc.errno, "when testing")
			assert.EqualError(t, err, tc.text+" when testing")
			assert.Equal(t, tc.errno, errors.Unwrap(err))
			assert.ErrorIs(t, err, tc.errno)
			assert.NotErrorIs(t, err, io.EOF)
			var netErr net.Error
			require.ErrorAs(t, err, &netErr)
			assert.Equal(t, tc.timeout, netErr.Timeout())
		})
	}
}

func TestWrappedEOFAlsoMeansClosed(t *testing.T) {
	assert.ErrorIs(t, netpoll.Exception(netpoll.ErrEOF, ""), netpoll.ErrConnClosed)
	assert.NotErrorIs(t, netpoll.Exception(netpoll.ErrConnClosed, ""), netpoll.ErrEOF)
	assert.NotErrorIs(t, netpoll.Exception(netpoll.ErrReadTimeout, ""), netpoll.ErrWriteTimeout)
}

func TestExceptionOfAnotherError(t *testing.T) {
	plain := errors.New("plain")
	assert.Same(t, plain, netpoll.Exception(plain, ""))
	assert.EqualError(t, netpoll.Exception(plain, "suffix"), "plain suffix")
	assert.NotErrorIs(t, netpoll.Exception(io.EOF, "suffix"), io.EOF)
}
