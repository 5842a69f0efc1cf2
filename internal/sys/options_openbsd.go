package sys

import "golang.org/x/sys/unix"

const reusePort = unix.SO_REUSEPORT

var keepAliveTimes, keepAliveProbes []int // openbsd sets these for the whole system
