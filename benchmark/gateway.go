package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// The contestants of a gateway row are ordinary servers: our examples as they are, Go peers, and
// installed programs. None speaks the protocol of package child, so all are measured from outside.

// example enters one of the library's examples as ours.
func example(dir, args string) contestant {
	return contestant{name: ours.name, program: program{dir: dir, example: true}, args: args}
}

func goPeer(name, dir, args string) contestant {
	return contestant{name: name, program: program{dir: "gateways/" + dir}, args: args}
}

// installed enters a server in another language, with a file from programs/gateways/installed.
func installed(name, config, args string) contestant {
	return contestant{name: name, program: program{dir: "gateways/installed/" + config, command: name}, args: args}
}

// findInstalled returns the path of p's command, or nothing if it or a module that it loads is missing.
func findInstalled(p program) string {
	path, err := exec.LookPath(p.command)
	if err != nil {
		path, err = exec.LookPath("/usr/sbin/" + p.command) // which only root has in its PATH
	}
	config, _ := os.ReadFile(filepath.Join("programs", p.dir)) // startGateway reports a missing file
	if _, rest, loads := strings.Cut(string(config), "load_module "); loads && err == nil {
		module, _, _ := strings.Cut(rest, ";")
		_, err = os.Stat(module)
	}
	if err != nil {
		progress("leaving out %s: %v", p.command, err)
		return ""
	}
	return path
}

// startGateway runs c with env added to its environment, and waits until it listens.
func (b *bench) startGateway(t *team, c contestant, spec work.Spec, cores []int, env []string) *process {
	p := &process{team: t}
	config := filepath.Join(b.dir, filepath.Base(c.program.dir))
	fill := strings.NewReplacer("$ADDR", spec.Addr, "$BACKEND", spec.Backend, "$CONFIG", config, "$DIR", b.dir).Replace
	if c.program.command != "" && t.err == nil {
		var template []byte
		if template, t.err = os.ReadFile(filepath.Join("programs", c.program.dir)); t.err == nil {
			t.err = os.WriteFile(config, []byte(fill(string(template))), 0o600)
		}
	}
	if t.err != nil {
		return p
	}
	p.cmd = exec.CommandContext(t.ctx, b.binaries[c.program])
	for arg := range strings.FieldsSeq(c.args) {
		p.cmd.Args = append(p.cmd.Args, fill(arg))
	}
	p.cmd.Env = append(os.Environ(), env...)
	if t.err = p.launch(cores); t.err == nil {
		t.err = awaitListener(spec.Addr)
	}
	return p
}

func awaitListener(addr string) error {
	const pause = 10 * time.Millisecond
	for end := time.Now().Add(5 * time.Second); ; time.Sleep(pause) {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			defer time.Sleep(5 * pause) // what starting costs is not the connections' memory
			return conn.Close()
		}
		if time.Now().After(end) {
			return fmt.Errorf("the server does not listen: %w", err)
		}
	}
}
