package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"

	"github.com/netpoll/netpoll/benchmark/internal/child"
)

// profilerFlags returns the build flags that add the profiler to the example in dir.
func (b *bench) profilerFlags(dir string) ([]string, error) {
	source, err := filepath.Abs("programs/gateways/profiler/profiler.go")
	if err != nil {
		return nil, err
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(dir, "profiler.go"): source}})
	if err != nil {
		return nil, err
	}
	file := filepath.Join(b.dir, "overlay.json")
	return []string{"-tags", "profiler", "-overlay", file}, os.WriteFile(file, overlay, 0o600)
}

// profilerEnv has an example save its profiles under the given path, if there is one.
func profilerEnv(path string, f *figure) []string {
	if path == "" {
		return nil
	}
	env := []string{"BENCHMARK_PROFILE=" + path}
	if f.memory {
		env = append(env, "GODEBUG=memprofilerate=512")
	}
	return env
}

func (p *process) startProfile(path string) {
	if p.commands != nil {
		p.ask(child.Command{StartProfile: path + ".pprof"})
	} else if p.team.err == nil {
		p.team.err = p.cmd.Process.Signal(syscall.SIGUSR1)
	}
}

// stopProfile returns once the profile is saved, which an example shows by exiting.
func (p *process) stopProfile() {
	if p.commands != nil {
		p.ask(child.Command{StopProfile: true})
	} else if p.team.err == nil {
		if p.team.err = p.cmd.Process.Signal(syscall.SIGUSR1); p.team.err == nil {
			p.team.err = p.cmd.Wait()
		}
	}
}
