package fakeserver

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/internal/testenv"
)

// Command builds the server as a stdio program, and returns its path and the one
// argument that makes it follow the script.
func Command(t testing.TB, script Script) (path, arg string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "fakeserver")
	build := exec.Command(testenv.Program(t, "go"), "build", "-o", path, "./internal/testenv/fakeserver/cmd/fakeserver")
	build.Dir = testenv.Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the fake server: %v\n%s", err, out)
	}
	return path, script.Arg()
}

// Arg returns the argument that makes the program follow the script.
func (s Script) Arg() string {
	arg, err := json.Marshal(s)
	if err != nil {
		panic(err)
	}
	return string(arg)
}
