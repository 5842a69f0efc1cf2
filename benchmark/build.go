package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A program is a directory under programs, built one way.
type program struct {
	dir     string
	tag     string
	compat  bool // point imports of upstream at this library, as a user's replace line does
	earlier bool // on the checkout that -earlier names
}

func (p program) String() string {
	switch {
	case p.earlier:
		return program{p.dir, p.tag, p.compat, false}.String() + "-" + earlier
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
	if p.compat || p.earlier {
		modfile, err := b.modfile(p)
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

// modfile derives a program's module file from the benchmark's, so that their versions cannot drift apart.
func (b *bench) modfile(p program) (string, error) {
	library := ".."
	if p.earlier {
		library = b.earlier
	}
	library, err := filepath.Abs(library)
	if err != nil {
		return "", err
	}
	replacement := fmt.Sprintf("=> %q\n", library)
	if p.compat {
		replacement += fmt.Sprintf("replace github.com/cloudwego/netpoll => %q\n", filepath.Join(library, "compat"))
	}
	base := filepath.Join(b.dir, p.String())
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(name)
		if err != nil {
			return "", err
		}
		text = []byte(strings.Replace(string(text), "=> ../\n", replacement, 1))
		if err := os.WriteFile(base+filepath.Ext(name), text, 0o600); err != nil {
			return "", err
		}
	}
	return base + ".mod", nil
}
