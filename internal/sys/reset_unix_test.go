//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestResetKeepsTheNumber(t *testing.T) {
	for name, reset := range map[string]func(int) error{"Reset": Reset, "by replacing": resetByReplacing} {
		t.Run(name, func(t *testing.T) {
			ln, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			defer ln.Close()
			ours, err := net.Dial("tcp", ln.Addr().String())
			require.NoError(t, err)
			peer, err := ln.Accept()
			require.NoError(t, err)
			defer peer.Close()
			fd := DescriptorOf(ours.(*net.TCPConn))

			require.NoError(t, reset(fd))
			require.NoError(t, peer.SetDeadline(time.Now().Add(20*time.Second)))
			_, err = peer.Read(make([]byte, 1))
			require.ErrorIs(t, err, unix.ECONNRESET)
			flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
			require.NoError(t, err)
			require.Equal(t, unix.FD_CLOEXEC, flags)
			_, err = ours.Write([]byte("x"))
			require.Error(t, err)
			require.NoError(t, ours.Close())
		})
	}
}
