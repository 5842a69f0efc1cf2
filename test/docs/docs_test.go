// Package docs compiles the Go code in the README and in docs/.
package docs

import (
	"bytes"
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Go block in the docs is a whole program, a list of declarations, or the body
// of a function that returns an error. The last two may use these packages and
// variables without introducing them, and may leave a variable unused.
var snippetImports = []string{
	"bufio", "bytes", "context", "crypto/tls", "encoding/binary", "errors", "expvar", "fmt", "io", "log", "log/slog",
	"net", "net/http", "os", "os/exec", "os/signal", "strings", "sync", "syscall", "testing", "time",
	"github.com/netpoll/netpoll", "github.com/netpoll/netpoll/mux", "github.com/netpoll/netpoll/nethttp",
}

const snippetVariables = `var (
	body      []byte
	c         netpoll.Connection
	ctx       context.Context
	handler   http.Handler
	ln        net.Listener
	loop      netpoll.EventLoop
	onRequest netpoll.OnRequest
)`

var goBlock = regexp.MustCompile("(?ms)^ *```go\r?\n(.*?)^ *```")

func TestSnippetsCompile(t *testing.T) {
	hasSynctest := slices.Contains(build.Default.ReleaseTags, "go1.25")
	if hasSynctest && !slices.Contains(snippetImports, "testing/synctest") {
		snippetImports = append(snippetImports, "testing/synctest")
	}
	files := token.NewFileSet()
	packages := compiledPackages(t, files)
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)

	checked := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, at := range goBlock.FindAllSubmatchIndex(text, -1) {
			if !hasSynctest && bytes.Contains(text[at[2]:at[3]], []byte("synctest.")) {
				continue
			}
			line := 1 + strings.Count(string(text[:at[2]]), "\n")
			origin := "//line " + page + ":" + strconv.Itoa(line) + "\n"
			file, whole, err := parseSnippet(files, origin+string(text[at[2]:at[3]]))
			require.NoError(t, err)
			config := types.Config{GoVersion: "go1.21", Importer: packages, Error: func(err error) {
				if whole || !strings.Contains(err.Error(), "and not used") {
					t.Error(err)
				}
			}}
			_, _ = config.Check("snippet", files, []*ast.File{file}, nil) // Error has seen every error
			checked++
		}
	}
	require.NotZero(t, checked)
}

func parseSnippet(files *token.FileSet, code string) (file *ast.File, whole bool, err error) {
	if file, err = parser.ParseFile(files, "", code, 0); err == nil {
		return file, true, nil
	}
	prelude := `package snippet; import ("` + strings.Join(snippetImports, `"; "`) + `");` + snippetVariables + "\n"
	if file, err = parser.ParseFile(files, "", prelude+code, 0); err != nil {
		file, err = parser.ParseFile(files, "", prelude+"func _() error {\n"+code+"return nil }", 0)
	}
	return file, false, err
}

// compiledPackages imports from the build cache, which is far quicker than from source.
func compiledPackages(t *testing.T, files *token.FileSet) types.Importer {
	if os.Getenv("NETPOLL_TEST_EXEC") != "" || exec.Command("go", "list", "../..").Run() != nil {
		t.Skip("needs the go tool and the source tree")
	}
	list := exec.Command("go", append([]string{"list", "-export", "-f", "{{.ImportPath}}={{.Export}}"}, snippetImports...)...)
	list.Stderr = os.Stderr
	output, err := list.Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for _, line := range strings.Split(string(output), "\n") {
		path, export, _ := strings.Cut(line, "=")
		exports[path] = export
	}
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}
