package interop

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

// omitted is all that compat lacks: upstream's poller internals, which happen to
// be exported but which no exported call yields or accepts.
var omitted = []string{
	"EPOLLET", "EpollCreate", "EpollCtl", "EpollWait", "FDOperator", "Poll", "PollEvent",
	"PollReadable", "PollWritable", "PollDetach", "PollR2RW", "PollRW2R",
}

func TestCompatHasUpstreamsAPI(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("upstream's API is complete on Linux only")
	}
	for path, omissions := range map[string][]string{upstreamModule: omitted, upstreamModule + "/mux": nil} {
		t.Run(path, func(t *testing.T) {
			upstream, compat := loadAPI(t, "testdata/upstream", path), loadAPI(t, ".", path)
			require.NotEmpty(t, upstream)
			for _, name := range omissions {
				assert.Contains(t, upstream, name)
				delete(upstream, name)
			}
			if _, race := upstream["SafeLinkBuffer"]; race {
				// Its embedded mutex and buffer are not API: a program that used them would need -race to compile.
				upstream["SafeLinkBuffer"] = upstream["UnsafeLinkBuffer"]
				upstream["LinkBuffer"] = upstream["UnsafeLinkBuffer"]
			}
			assert.ElementsMatch(t, slices.Collect(maps.Keys(upstream)), slices.Collect(maps.Keys(compat)))
			for name, want := range upstream {
				got := compat[name]
				assert.Equal(t, want.shape, got.shape, name)
				missing := slices.DeleteFunc(slices.Clone(want.members), func(m string) bool { return slices.Contains(got.members, m) })
				assert.Empty(t, missing, name)
			}
		})
	}
}

// A declaration is what a program can see of one exported name.
type declaration struct {
	shape   string   // must match; for an interface it lists every method, since others implement them
	members []string // fields and methods of a concrete type, which may grow
}

// loadAPI reads the compiler's export data for path, as the module in dir resolves it.
// Race builds have an API of their own, so it follows this test's build.
func loadAPI(t *testing.T, dir, path string) map[string]declaration {
	archive := shell{dir: dir}.run(t, "go", "list", "-export", fmt.Sprint("-race=", testkit.Race), "-f={{.Export}}", path)
	open := func(string) (io.ReadCloser, error) { return os.Open(archive) }
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
	require.NoError(t, err)

	api := map[string]declaration{}
	for _, name := range pkg.Scope().Names() {
		if obj := pkg.Scope().Lookup(name); obj.Exported() {
			api[name] = declare(obj)
		}
	}
	return api
}

func declare(obj types.Object) declaration {
	switch obj := obj.(type) {
	case *types.Const:
		return declaration{shape: fmt.Sprintf("const %s = %s", spell(obj.Type()), obj.Val())}
	case *types.TypeName:
		return declaration{"type " + spell(obj.Type()) + " " + spell(obj.Type().Underlying()), members(obj.Type())}
	default:
		return declaration{shape: fmt.Sprintf("%T %s", obj, spell(obj.Type()))}
	}
}

func members(typ types.Type) []string {
	var list []string
	if s, ok := typ.Underlying().(*types.Struct); ok {
		for field := range s.Fields() {
			if field.Exported() {
				list = append(list, fmt.Sprintf("field %s %s embedded=%t", field.Name(), spell(field.Type()), field.Embedded()))
			}
		}
	}
	for _, receiver := range []types.Type{typ, types.NewPointer(typ)} {
		for _, method := range methods(receiver) {
			list = append(list, spell(receiver)+"."+method)
		}
	}
	return list
}

func methods(typ types.Type) []string {
	var list []string
	for method := range types.NewMethodSet(typ).Methods() {
		if method.Obj().Exported() || types.IsInterface(typ) {
			list = append(list, method.Obj().Name()+" "+spell(method.Type()))
		}
	}
	return list
}

// spell writes a type without what may differ harmlessly: aliases, parameter
// names, the module path, and the way an interface is composed.
func spell(typ types.Type) string {
	switch typ := types.Unalias(typ).(type) {
	case *types.Pointer:
		return "*" + spell(typ.Elem())
	case *types.Slice:
		return "[]" + spell(typ.Elem())
	case *types.Struct:
		return "struct"
	case *types.Interface:
		return "interface{" + strings.Join(methods(typ), "; ") + "}"
	case *types.Tuple:
		var list []string
		for v := range typ.Variables() {
			list = append(list, spell(v.Type()))
		}
		return "(" + strings.Join(list, ", ") + ")"
	case *types.Signature:
		return fmt.Sprintf("func%s %s variadic=%t", spell(typ.Params()), spell(typ.Results()), typ.Variadic())
	default:
		return linkBufferNames.Replace(types.TypeString(typ, (*types.Package).Name))
	}
}

// Upstream's LinkBuffer is an alias of one of these types. Here they are aliases of it.
var linkBufferNames = strings.NewReplacer("UnsafeLinkBuffer", "LinkBuffer", "SafeLinkBuffer", "LinkBuffer")
