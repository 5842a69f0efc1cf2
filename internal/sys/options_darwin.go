package sys

import "golang.org/x/sys/unix"

const reusePort = unix.SO_REUSEPORT

var keepAliveTimes = []int{unix.TCP_KEEPALIVE, unix.TCP_KEEPINTVL}

var keepAliveProbes = []int{unix.TCP_KEEPCNT}
