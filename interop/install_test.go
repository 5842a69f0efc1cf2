package interop

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

// TestInstall builds a program in a fresh module with an empty module cache, from
// a copy of the working tree that it publishes as a git repository and as a zip.
// The commands under test are those of the migration guide, as printed.
func TestInstall(t *testing.T) {
	root := t.TempDir()
	checkout := filepath.Join(root, "netpoll")
	commitWorkingTree(t, checkout)

	// Dependencies come from the real cache if they are there.
	goEnv := func(name string) string { return shell{}.run(t, "go", "env", name) }
	proxies := "file://" + filepath.Join(goEnv("GOMODCACHE"), "cache", "download") + "," + goEnv("GOPROXY")
	fromGit := []string{
		"GOPROXY=" + proxies, "GOPRIVATE=" + filepath.Dir(ourModule),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + checkout + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + ourModule,
	}
	fromZip := []string{"GOPROXY=" + publishZip(t, checkout, "v0.1.0") + "," + proxies}

	for name, tc := range map[string]struct {
		imports, script string
		env             []string
	}{
		"go get from git":      {ourModule, recipe(t, "From package net"), fromGit},
		"go get from a zip":    {ourModule, "go get " + ourModule + "@v0.1.0", fromZip},
		"swap from git":        {upstreamModule, recipe(t, "Swap from the repository"), fromGit},
		"swap from a checkout": {upstreamModule, recipe(t, "Swap from a checkout"), []string{"GOPROXY=" + proxies}},
	} {
		t.Run(name, func(t *testing.T) {
			dir, err := os.MkdirTemp(root, "hello") // beside the checkout, as the guide assumes
			require.NoError(t, err)
			sh := shell{dir, append([]string{
				"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "GOSUMDB=off", "GIT_ALLOW_PROTOCOL=file",
			}, tc.env...)}
			program := strings.ReplaceAll(readFile(t, "testdata/hello/main.go"), upstreamModule, tc.imports)
			writeFile(t, filepath.Join(dir, "main.go"), program)
			sh.run(t, "go", "mod", "init", "hello")
			if tc.imports == upstreamModule {
				sh.run(t, "go", "get", upstreamModule+"@v0.7.5")
			}

			sh.run(t, "sh", "-ec", tc.script)
			assert.Equal(t, "hello, "+ourModule, sh.run(t, "go", "run", "."))
		})
	}
}

// recipe returns the first shell block under a heading of the migration guide.
func recipe(t *testing.T, heading string) string {
	block := regexp.MustCompile("(?s)# " + heading + "\n.*?```sh\n(.*?)```").FindStringSubmatch(readFile(t, "../docs/migrating.md"))
	require.NotNil(t, block, heading)
	return block[1]
}

// commitWorkingTree makes dir a repository with the project's files on branch main.
func commitWorkingTree(t *testing.T, dir string) {
	project, err := filepath.Abs("..")
	require.NoError(t, err)
	shell{}.run(t, "git", "init", "--initial-branch=main", dir)
	git := shell{dir: dir}
	git.run(t, "git", "--work-tree="+project, "add", "--all")
	git.run(t, "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--no-gpg-sign", "--message=Snapshot")
	git.run(t, "git", "checkout-index", "--all")
}

// publishZip lays out a module proxy with one version of the module in dir, and returns its URL.
func publishZip(t *testing.T, dir, version string) string {
	proxy := t.TempDir()
	var archive strings.Builder
	require.NoError(t, zip.CreateFromDir(&archive, module.Version{Path: ourModule, Version: version}, dir))
	for ext, content := range map[string]string{
		".zip":  archive.String(),
		".mod":  readFile(t, filepath.Join(dir, "go.mod")),
		".info": `{"Version": "` + version + `"}`,
	} {
		writeFile(t, filepath.Join(proxy, ourModule, "@v", version+ext), content)
	}
	return "file://" + proxy
}

func writeFile(t *testing.T, name, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
}
