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

	example bool   // dir is under the library's examples instead
	command string // an installed program, and dir its configuration file
}

func (p program) String() string {
	switch {
	case p.earlier:
		p.earlier = false
		return p.String() + "-" + earlier
	case p.example:
		return "example-" + p.dir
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
	if p.command != "" {
		return findInstalled(p), nil
	}
	progress("building %v", p)
	library := ".."
	if p.earlier {
		library = b.earlier
	}
	library, err := filepath.Abs(library)
	if err != nil {
		return "", err
	}
	binary := filepath.Join(b.dir, p.String())
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-tags", p.tag, "-o", binary)
	cmd.Dir = filepath.Join("programs", p.dir)
	var flags []string
	switch {
	case p.example:
		cmd.Dir = filepath.Join(library, "examples", p.dir)
		if b.profiles != "" && !p.earlier {
			flags, err = b.profilerFlags(cmd.Dir)
		}
	case p.compat || p.earlier:
		flags, err = b.modfileFlags(p, library)
	}
	if err != nil {
		return "", err
	}
	cmd.Args = append(cmd.Args, flags...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %v: %w\n%s", p, err, output)
	}
	return binary, nil
}

// modfileFlags derives a program's module file from the benchmark's, so that their versions cannot drift apart.
func (b *bench) modfileFlags(p program, library string) ([]string, error) {
	replacement := fmt.Sprintf("=> %q\n", library)
	if p.compat {
		replacement += fmt.Sprintf("replace github.com/cloudwego/netpoll => %q\n", filepath.Join(library, "compat"))
	}
	base := filepath.Join(b.dir, p.String())
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		text = []byte(strings.Replace(string(text), "=> ../\n", replacement, 1))
		if err := os.WriteFile(base+filepath.Ext(name), text, 0o600); err != nil {
			return nil, err
		}
	}
	return []string{"-mod=mod", "-modfile", base + ".mod"}, nil
}
