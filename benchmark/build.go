package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// A program is a directory under programs, built one way.
type program struct {
	dir    string
	tag    string
	compat bool // point imports of upstream at this library, as a user's replace line does
}

func (p program) String() string {
	switch {
	case p.compat:
		return p.dir + "-compat"
	case p.tag != "":
		return p.dir + "-" + p.tag
	}
	return p.dir
}

// build compiles each program the first time it is asked for, and reports whether all of them exist.
func (b *bench) build(ctx context.Context, programs ...program) bool {
	if b.binaries == nil {
		b.binaries = map[program]string{}
	}
	for _, p := range programs {
		if _, tried := b.binaries[p]; !tried && ctx.Err() == nil {
			progress("building %v", p)
			binary, err := b.compile(ctx, p)
			b.fail(err)
			b.binaries[p] = binary
		}
		if b.binaries[p] == "" {
			return false
		}
	}
	return true
}

func (b *bench) compile(ctx context.Context, p program) (string, error) {
	binary := filepath.Join(b.dir, p.String())
	args := []string{"build", "-buildvcs=false", "-tags", p.tag, "-o", binary}
	if p.compat {
		modfile, err := b.compatModfile()
		if err != nil {
			return "", err
		}
		args = append(args, "-mod=mod", "-modfile", modfile)
	}
	if output, err := exec.CommandContext(ctx, "go", append(args, "./programs/"+p.dir)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %v: %w\n%s", p, err, output)
	}
	return binary, nil
}

// compatModfile derives the second module file from the first, so that their versions cannot drift apart.
func (b *bench) compatModfile() (string, error) {
	for name, extra := range map[string]string{"go.mod": "\nreplace github.com/cloudwego/netpoll => ../compat\n", "go.sum": ""} {
		text, err := os.ReadFile(name)
		if err != nil {
			return "", err
		}
		if err := os.WriteFile(filepath.Join(b.dir, "compat"+filepath.Ext(name)), append(text, extra...), 0o600); err != nil {
			return "", err
		}
	}
	return filepath.Join(b.dir, "compat.mod"), nil
}
