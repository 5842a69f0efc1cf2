package main

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// earlier is the name of ours as built on another checkout.
const earlier = "earlier"

var (
	ours     = contestant{name: "ours", program: program{dir: "netpoll"}}
	upstream = contestant{name: "upstream", program: program{dir: "netpoll", tag: "upstream"}}
	stdNet   = contestant{name: "net", program: program{dir: "net"}}
	gnet     = contestant{name: "gnet", program: program{dir: "gnet"}}
	nbio     = contestant{name: "nbio", program: program{dir: "nbio"}}
	floor    = contestant{name: "floor", program: program{dir: "floor"}}

	everyone = []contestant{ours, upstream, stdNet, gnet, nbio, floor}
	mayBlock = []contestant{ours, upstream, stdNet}
	pair     = []contestant{ours, upstream}
	clients  = []contestant{
		{name: ours.name, program: program{dir: "netpollclient"}},
		{name: upstream.name, program: program{dir: "netpollclient", tag: "upstream"}},
		{name: stdNet.name, program: program{dir: "netclient"}},
	}
	hertz = []contestant{
		{name: ours.name, program: program{dir: "hertz", compat: true}},
		{name: upstream.name, program: program{dir: "hertz"}},
		{name: stdNet.name, program: program{dir: "hertz"}, variant: work.Standard},
	}
	framed    = contestant{name: ours.name, program: program{dir: "modes"}, variant: work.Framed}
	guarded   = contestant{name: ours.name, program: framed.program, variant: work.Guarded}
	plain     = contestant{name: "plain", program: framed.program}
	limited   = contestant{name: ours.name, program: framed.program, variant: work.Limited}
	unlimited = contestant{name: plain.name, program: framed.program, variant: work.Framed}
	edge      = []contestant{
		{name: ours.name, program: program{dir: "modes"}, variant: work.EdgeTriggered},
		{name: "level", program: program{dir: "modes"}},
	}
)

const (
	listenArgs = "-addr $ADDR"
	relayArgs  = listenArgs + " -to $BACKEND"
	nginxArgs  = "-e stderr -p $DIR -c $CONFIG"
)

var (
	rooms = []contestant{
		example("websocket", listenArgs),
		goPeer(stdNet.name, "netroom", listenArgs),
		goPeer("gws", "gwsroom", listenArgs),
		goPeer(nbio.name, "nbioroom", listenArgs),
		installed("bun", "room.js", "$CONFIG"),
	}
	// tunedNet has a write buffer that holds a whole burst. The goals are set against bufio's default.
	tunedNet   = goPeer("tuned", "netroom", listenArgs+" -buffer 131072")
	burstRooms = append(slices.Clone(rooms), tunedNet)

	relays = []contestant{
		example("proxy", relayArgs+" -max-conns 4100"),
		goPeer(stdNet.name, "netrelay", relayArgs),
		installed("haproxy", "haproxy-relay.cfg", "-db -f $CONFIG"),
		installed("nginx", "nginx-relay.conf", nginxArgs),
	}
	webServers = []contestant{
		example("http", listenArgs),
		goPeer(stdNet.name, "nethttp", listenArgs),
		goPeer(nbio.name, "nbiohttp", listenArgs),
		installed("nginx", "nginx-http.conf", nginxArgs),
	}
)

// besideNet enters one program twice: on this library, and on package net.
func besideNet(dir string) []contestant {
	return []contestant{
		{name: ours.name, program: program{dir: dir}},
		{name: stdNet.name, program: program{dir: dir, tag: "stdnet"}},
	}
}

// pushing enters one variant of the push program beside the plain one.
func pushing(variant work.Variant) []contestant {
	push := program{dir: "push"}
	return []contestant{{name: ours.name, program: push, variant: variant}, {name: plain.name, program: push}}
}

// echo is the plainest scenario, which the table below varies.
func echo(conns, size int, contestants []contestant, changes ...func(*scenario)) *scenario {
	s := &scenario{spec: work.Spec{Conns: conns, Size: size, FlushEach: true}, contestants: contestants}
	for _, change := range changes {
		change(s)
	}
	return s
}

func unpinned(s *scenario)    { s.unpinned = true }
func pinned(s *scenario)      { s.unpinned = false }
func asClient(s *scenario)    { s.client = true }
func withBackend(s *scenario) { s.backend = true }
func redial(s *scenario)      { s.spec.Redial = true }
func timeouts(s *scenario)    { s.spec.Timeouts = true }
func overHTTP(s *scenario)    { s.spec.Protocol = work.HTTP }
func inRoom(s *scenario)      { s.spec.Protocol = work.Room }
func unordered(s *scenario)   { s.spec.Unordered = true }

func sameCore(s *scenario) { s.sameCore = true }
func twin(s *scenario)     { s.twin = true }
func hog(s *scenario)      { s.hog = true }
func garbage(s *scenario)  { s.neighbours.Garbage = true }

func computing(n int) func(*scenario)     { return func(s *scenario) { s.neighbours.Computing = n } }
func idle(n int) func(*scenario)          { return func(s *scenario) { s.spec.Idle = n } }
func depth(n int) func(*scenario)         { return func(s *scenario) { s.spec.Depth = n } }
func procs(n int) func(*scenario)         { return func(s *scenario) { s.procs = n } }
func over(network string) func(*scenario) { return func(s *scenario) { s.spec.Network = network } }
func loadedBy(dir string) func(*scenario) { return func(s *scenario) { s.load = program{dir: dir} } }

var allRows = func() []row {
	var rows []row
	group := mainGroup
	add := func(name, about string, f *figure, goal float64, s *scenario) {
		rows = append(rows, row{group, name, about, f, goal, s})
	}
	same := func() *scenario { return rows[len(rows)-1].scenario }

	many := echo(256, kib, everyone)
	add("single", "1 connection, 1 KiB, unpinned", rate, 1.5, echo(1, kib, everyone, unpinned))
	add("many", "256 connections, 1 KiB", rate, theFloor, many)
	add("many-2", "as many, unpinned", rate, theFloor, echo(256, kib, everyone, unpinned))
	add("tail", "as many", p999, 1.15, many)
	add("pipeline", "64 connections, 32 requests of 128 B in flight, a Flush per request", rate, 6,
		echo(64, 128, []contestant{ours, upstream, floor}, depth(32)))
	add("batched", "as pipeline, flushing only when no request is buffered", rate, theFloor,
		echo(64, 128, everyone, depth(32), func(s *scenario) { s.spec.FlushEach = false }))
	add("64k", "64 connections, 64 KiB", cpuPerRequest, theFloor, echo(64, 64*kib, everyone))
	add("1m", "8 connections, 1 MiB", cpuPerRequest, 1.3, echo(8, mib, everyone))
	add("crowd", "8,000 busy connections, 1 KiB", rate, theFloor, echo(8000, kib, everyone))
	add("crowd-rss", "as crowd", resident, 21, same())
	add("churn", "a new connection per request, 32 at a time", cpuPerRequest, 1.1, echo(32, kib, everyone, redial))
	add("idle", "10,000 connections, silent after one request", bytesEach, 30, echo(0, kib, everyone[:5], idle(10000)))
	add("blocking", "as many, the handler sleeps 1 ms", rate, 1.4,
		echo(256, kib, mayBlock, func(s *scenario) { s.spec.Sleep = time.Millisecond }))
	add("mux", "4 connections, 64 requests of 128 B in flight on each, a goroutine per request, ShardQueue", rate, 10,
		echo(4, 128, pair, depth(64), unordered, func(s *scenario) { s.spec.Mux = true }))
	add("client-1", "1 dialled connection to the floor, 1 KiB", rate, 1.5, echo(1, kib, clients, asClient))
	add("client", "as client-1, 64 connections", rate, 1.4, echo(64, kib, clients, asClient))

	group = busyGroup
	add("busy-1", "1,000 connections, 256 B, beside 1 computing goroutine", rate, 2.8, echo(1000, 256, everyone[:5], computing(1)))
	add("busy-4", "as busy-1, beside 4", rate, 5, echo(1000, 256, everyone[:5], computing(4)))
	add("busy-2p", "as busy-1, unpinned, beside 8", rate, 2, echo(1000, 256, everyone[:5], unpinned, computing(8)))
	add("busy-64k", "as 64k, beside 2 computing goroutines", rate, 25, echo(64, 64*kib, everyone[:5], computing(2)))
	add("garbage", "16 connections, 256 KiB, the handler also copies each frame to the heap", cpuPerRequest, 1.15,
		echo(16, 256*kib, mayBlock, func(s *scenario) { s.spec.Clone = true }))

	group = optionsGroup
	add("guarded", "as many, with a Framer, the three limits and both timeouts, against none", rate, 0.97,
		echo(256, kib, []contestant{guarded, plain, upstream}))
	add("guarded-idle", "as idle, with those options", bytesEach, 28, echo(0, kib, []contestant{guarded, upstream, gnet, nbio}, idle(10000)))

	group = gatewaysGroup
	add("fan-one", "a WebSocket room of 5,000, one message of 256 B at a time", cpuPerDelivery, 1.25, echo(5000, 256, rooms, inRoom))
	add("fan-burst", "a room of 1,000, bursts of 64 messages of 100 B", cpuPerDelivery, 2, echo(1000, 100, burstRooms, inRoom, depth(64)))
	add("fan-large", "a room of 500, bursts of 8 messages of 8 KiB", cpuPerDelivery, 4, echo(500, 8*kib, burstRooms, inRoom, depth(8)))
	add("fan-rss", "as fan-burst, a room of 5,000", resident, 1.8, echo(5000, 100, rooms, inRoom, depth(64)))
	add("ws-idle", "a room of 10,000, silent after the handshake", bytesEach, 2, echo(0, 100, rooms, inRoom, idle(10000)))
	add("relay", "256 connections relayed to the floor, 1 KiB, unpinned", cpuPerRequest, 1.4, echo(256, kib, relays, withBackend, unpinned))
	add("relay-bulk", "8 connections relayed to the floor, 1 MiB", cpuPerGiB, 1, echo(8, mib, relays, withBackend))
	pairs := min(4000, mostIdle()/6) // on package net a pair holds two sockets and two pipes
	add("relay-idle", fmt.Sprintf("%d relayed pairs, silent after one request", pairs), bytesEach, 10, echo(0, kib, relays, withBackend, idle(pairs)))
	add("http", "hello through an unchanged http.Server, 128 connections", cpuPerRequest, 1.1, echo(128, 0, webServers, overHTTP))
	add("http-idle", "10,000 keep-alive clients, opened at 2,500 a second, silent after one request", bytesEach, 1,
		echo(0, 0, webServers, overHTTP, idle(10000), func(s *scenario) { s.spec.DialRate = 2500 }))

	group = "cases"
	add("trickle", "1 connection, a request each millisecond", cpuPerRequest, 1,
		echo(1, kib, mayBlock, func(s *scenario) { s.spec.Rate = 1000 }))
	add("paced", "as many, at half of upstream's capacity, timed from the schedule", p99, 1,
		echo(256, kib, mayBlock, func(s *scenario) { s.halfCapacity = true }))
	add("heavy", "64 connections, the handler computes for about 0.1 ms, unpinned", rate, 1,
		echo(64, kib, mayBlock, unpinned, func(s *scenario) { s.spec.Burn = 100_000 }))
	add("heavy-tail", "as heavy", p99, 1, same())
	add("procs-1", "as many-2, GOMAXPROCS 1", rate, 1, echo(256, kib, pair, unpinned, procs(1)))
	add("procs-16", "as many-2, GOMAXPROCS 16", rate, 1, echo(256, kib, pair, unpinned, procs(16)))
	add("unix", "as many, over unix sockets", rate, 1, echo(256, kib, pair, over("unix")))
	add("timeouts", "as many, with timeouts set for each request", rate, 1, echo(256, kib, pair, timeouts))
	add("client-timeouts", "as client, with timeouts set", rate, 1, echo(64, kib, clients[:2], asClient, timeouts))
	add("runner", "as many, with a Runner that starts a goroutine", rate, 1,
		echo(256, kib, pair, func(s *scenario) { s.spec.Runner = true }))
	add("dial", "dial, one request and close, 8 at a time", cpuPerRequest, 1,
		echo(8, kib, clients, asClient, redial, func(s *scenario) { s.spec.HangUp = true }))
	add("churn-net", "as churn, served on package net's listener", cpuPerRequest, 1.1,
		echo(32, kib, pair, redial, func(s *scenario) { s.spec.NetListen = true }))
	add("backend", "64 connections, the handler calls a backend through package net", rate, 1, echo(64, kib, mayBlock, withBackend))
	add("size-37", "20 connections, 37 B", cpuPerRequest, 1, echo(20, 37, pair))
	add("size-9k", "100 connections, 9,000 B", cpuPerRequest, 1, echo(100, 9000, pair))
	add("size-300k", "16 connections, 300,000 B", cpuPerRequest, 1, echo(16, 300_000, pair))
	add("size-5m", "2 connections, 5,000,000 B", cpuPerRequest, 1, echo(2, 5_000_000, pair))

	group = scaleGroup
	for _, step := range []struct {
		name string
		idle int
	}{{"scale-0", 0}, {"scale-1k", 1000}, {"scale-10k", 10000}, {"scale-max", mostIdle()}} {
		add(step.name, fmt.Sprintf("100 busy connections beside %d idle ones", step.idle), rate, 0,
			echo(100, kib, []contestant{ours, upstream, gnet}, idle(step.idle)))
		add(step.name+"-mem", "as "+step.name, bytesEach, 0, same())
	}

	group = "frameworks"
	add("hertz", "Hertz hello-world, 100 connections; net is its standard transport", rate, 1.1, echo(100, 0, hertz, overHTTP))
	add("hertz-rss", "as hertz, 5,000 connections", resident, 4.0/3, echo(5000, 0, hertz, overHTTP))
	add("listener", "net/http hello-world on our listener, 100 connections", rate, 0.95, echo(100, 0, besideNet("http"), overHTTP))
	add("grpc", "grpc-go unary echo on our listener, 16 connections, 1 KiB", cpuPerRequest, 0.95,
		echo(16, kib, besideNet("grpc"), loadedBy("grpcload")))

	group = "modes"
	add("half-frame", "10,000 connections that hold half of a 1 KiB frame, ours with a Framer", bytesEach, 4,
		echo(0, kib, []contestant{framed, upstream}, idle(10000), func(s *scenario) { s.spec.HalfFrame = true }))
	add("framed", "as many, with a Framer against without", rate, 1,
		echo(256, kib, []contestant{framed, plain}))
	add("heartbeat", "as many, with SetReadIdle against without", rate, 0.97, echo(256, kib, pushing(work.Heartbeat)))
	add("send", "as many, replying by Send against Flush", rate, 0.95, echo(256, kib, pushing(work.Sending)))
	add("send-single", "as single, replying by Send against Flush", rate, 0.95, echo(1, kib, pushing(work.Sending), unpinned))
	add("send-pipeline", "as pipeline, replying by Send against Flush", rate, 1, echo(64, 128, pushing(work.Sending), depth(32)))
	add("send-64k", "as 64k, replying by Send against Flush", cpuPerRequest, 0.95, echo(64, 64*kib, pushing(work.Sending)))
	add("send-busy", "as busy-4, replying by Send against Flush", rate, 0.95, echo(1000, 256, pushing(work.Sending), computing(4)))
	for _, limit := range []int{4 * kib, 64 * kib, mib} {
		add(fmt.Sprintf("stream-%dk", limit/kib), fmt.Sprintf("2 MiB volleys of 32 B frames under a message limit of %d KiB, against no limit", limit/kib), rate, 0.95,
			echo(4, 32, []contestant{limited, unlimited},
				depth(2*mib/32), func(s *scenario) { s.spec.FlushEach, s.spec.MaxMessage = false, limit }))
	}
	add("edge", "as many, edge-triggered against level-triggered", rate, 0, echo(256, kib, edge))
	add("edge-1m", "as 1m, edge-triggered against level-triggered", cpuPerRequest, 0, echo(8, mib, edge))

	group = "features"
	add("tls", "64 connections, 1 KiB, TLS 1.3", cpuPerRequest, 1, echo(64, kib, besideNet("tls"), loadedBy("tlsload")))
	add("tls-idle", "2,000 TLS connections, silent after one request", bytesEach, 2,
		echo(0, kib, besideNet("tls"), loadedBy("tlsload"), idle(2000)))
	add("sendfile", "io.Copy of a 16 MiB file, 4 connections", cpuPerGiB, 1,
		echo(4, 16*mib, besideNet("copy"), func(s *scenario) { s.spec.Protocol = work.Download }))
	add("proxy", "io.Copy both ways between 8 pairs of connections, 1 MiB frames", cpuPerGiB, 1, echo(8, mib, besideNet("copy"), withBackend))
	add("udp", "8 senders, 16 datagrams of 128 B in flight from each", packetsPerCPU, 1.3,
		echo(8, 128, []contestant{{name: ours.name, program: program{dir: "udp"}}, stdNet, gnet}, over("udp"), depth(16), unordered))
	add("udp-ordered", "as udp, with each sender's datagrams in order, against the default", packetsPerCPU, 0,
		echo(8, 128, []contestant{
			{name: ours.name, program: program{dir: "udpordered"}},
			{name: plain.name, program: program{dir: "udp"}},
		}, over("udp"), depth(16), unordered))

	// vary adds an existing row again, under other conditions.
	vary := func(name, suffix, about string, changes ...func(*scenario)) {
		s := *rows[slices.IndexFunc(rows, func(r row) bool { return r.name == name })].scenario
		s.contestants = slices.DeleteFunc(slices.Clone(s.contestants), func(c contestant) bool { return c == floor || c == gnet || c == nbio })
		for _, change := range changes {
			change(&s)
		}
		add(name+"-"+suffix, "as "+name+", "+about, rate, 1, &s)
	}
	paths := []string{"single", "many", "churn", "blocking", "mux", "runner", "client-1", "client", "backend", "hertz", "listener", "tls", "proxy", "udp"}
	group = "computing"
	for _, name := range paths {
		vary(name, "busy", "pinned, beside 2 computing goroutines", pinned, computing(2))
	}
	add("bulk-busy", "as 1m, unpinned, beside 8 computing goroutines", rate, 1, echo(8, mib, mayBlock, unpinned, computing(8)))
	add("slow-handlers", "1,000 connections, 256 B, unpinned, beside 8 whose handlers compute for 50 ms", rate, 1,
		echo(1000, 256, mayBlock, unpinned, func(s *scenario) { s.spec.SlowConns = 8 }))
	group = "collecting"
	for _, name := range paths {
		vary(name, "gc", "pinned, beside a goroutine that keeps the collector running", pinned, garbage)
	}
	group = "cramped"
	for _, name := range []string{"single", "client-1", "many"} {
		vary(name, "one-core", "both ends on one core", pinned, sameCore)
		vary(name, "quota", "GOMAXPROCS 16 on one core", pinned, procs(16))
		vary(name, "hog", "another process computes on the same core", pinned, hog)
		vary(name, "quota-hog", "GOMAXPROCS 16 on one core, where another process computes", pinned, procs(16), hog)
	}
	for _, name := range []string{"single", "many"} {
		vary(name, "twin", "two servers on one core and their loads on the other", pinned, twin)
	}
	return rows
}()

const scaleGroup = "scale"

// mostIdle is as many idle connections as the descriptor limit allows, short of exhausting memory.
func mostIdle() int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // cannot fail for this resource
	return max(int(min(limit.Cur, 100_200))-200, 0)
}
