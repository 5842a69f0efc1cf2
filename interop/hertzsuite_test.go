package interop

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var hertzSuite = flag.Bool("hertz-suite", false, "run Hertz's own tests on upstream and on compat; needs unshare and ip")

const (
	hertzModule = "github.com/cloudwego/hertz"

	// loopbackOnly wraps a test binary in a network namespace of its own. Hertz's
	// tests listen on fixed ports and on every interface.
	loopbackOnly = `unshare --map-root-user --net sh -c 'ip link set lo up && exec "$0" "$@"'`

	// dialsOutside matches the test that dials a host it did not set up.
	dialsOutside = "^TestClientHostClientConfigHook$"
)

// TestHertzSuite demands that every test of Hertz's that passes on upstream passes on compat.
func TestHertzSuite(t *testing.T) {
	if !*hertzSuite {
		t.Skip("slow: run make hertz-tests")
	}
	project, err := filepath.Abs("..")
	require.NoError(t, err)
	upstream, ours := copyHertz(t), copyHertz(t)
	ours.run(t, "go", "mod", "edit", "-replace", ourModule+"="+project, "-replace", upstreamModule+"="+project+"/compat")
	ours.run(t, "go", "mod", "tidy")
	require.Contains(t, ours.run(t, "go", "list", "-deps", "./pkg/network/netpoll"), ourModule)

	packages := upstream.run(t, "go", "list", "-f={{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}",
		"./pkg/network/...", "./pkg/protocol/http1/...", "./pkg/app/server/...", "./pkg/app/client/...", "./pkg/route")
	for _, pkg := range strings.Fields(packages) {
		t.Run(strings.ReplaceAll(strings.TrimPrefix(pkg, hertzModule+"/pkg/"), "/", "."), func(t *testing.T) {
			want, baseline := passingTests(t, upstream, pkg)
			require.NotEmpty(t, want, baseline)
			got, output := passingTests(t, ours, pkg)
			t.Logf("%d pass on upstream, %d on compat", len(want), len(got))
			maps.DeleteFunc(want, func(name string, _ bool) bool { return got[name] })
			require.Empty(t, slices.Sorted(maps.Keys(want)), output)
		})
	}
}

// copyHertz takes Hertz out of the module cache, because its tests write files.
func copyHertz(t *testing.T) shell {
	shell{}.run(t, "go", "mod", "download", hertzModule)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(shell{}.run(t, "go", "list", "-m", "-f={{.Dir}}", hertzModule))))
	return shell{dir: dir}
}

// passingTests runs pkg's tests and returns the names of those that pass, with all that they printed.
func passingTests(t *testing.T, hertz shell, pkg string) (passed map[string]bool, output string) {
	events, _ := hertz.command(t, "go", "test", "-json", "-trimpath", "-vet=off", "-count=1", "-timeout=3m",
		"-exec="+loopbackOnly, "-skip="+dialsOutside, pkg).Output() // failures show in the events
	passed = map[string]bool{}
	var printed strings.Builder
	for decoder := json.NewDecoder(bytes.NewReader(events)); decoder.More(); {
		var event struct{ Action, Test, Output string }
		require.NoError(t, decoder.Decode(&event))
		printed.WriteString(event.Output)
		switch {
		case event.Test == "":
		case event.Action == "pass":
			passed[event.Test] = true
		case event.Action == "fail":
			t.Log("failed:", event.Test)
		}
	}
	return passed, printed.String()
}
