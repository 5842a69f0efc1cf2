//go:build go1.23

package listener

import (
	"net"
	"testing"
	"time"
)

func TestListenConfigSetsKeepAliveConfig(t *testing.T) {
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: 7 * time.Second, Count: 3}
	expectOptionsOfPackageNet(t, net.ListenConfig{KeepAliveConfig: keepAlive})
}
