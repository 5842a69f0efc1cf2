package sys

import "golang.org/x/sys/unix"

const reusePort = unix.SO_REUSEPORT_LB // plain SO_REUSEPORT does not spread connections here

var keepAliveTimes = []int{unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL}

var keepAliveProbes = []int{unix.TCP_KEEPCNT}
