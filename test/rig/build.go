package rig

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postern/postern/test/testenv"
)

var built sync.Map // package to func() (string, error)

// Build returns the binary of a main package, named by its import path or by
// its folder in the module. Test processes share it, and any user can run it.
// With POSTERN_TEST_RACE set, it has the race detector.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	once, _ := built.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return build(pkg) }))
	path, err := once.(func() (string, error))()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func build(pkg string) (string, error) {
	if err := testenv.TrackSource(pkg); err != nil {
		return "", err
	}
	checkout := sha256.Sum256([]byte(testenv.Root() + os.Getenv("POSTERN_TEST_RACE")))
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("postern-test-bin-%d-%.6x", os.Getuid(), checkout))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(dir, filepath.Base(pkg))
	output := path + ".built"
	overlay, err := cheapPassphrases(dir)
	if err != nil {
		return "", err
	}
	// Otherwise as a release is built, so that the two share Go's build cache.
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-overlay", overlay, "-o", output, pkg)
	cmd.Dir, cmd.Env = testenv.Root(), append(os.Environ(), "CGO_ENABLED=0")
	if os.Getenv("POSTERN_TEST_RACE") != "" {
		cmd.Args, cmd.Env = slices.Insert(cmd.Args, 2, "-race"), append(cmd.Env, "CGO_ENABLED=1")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return path, copyIfChanged(output, path)
}

// copyIfChanged keeps a program still while it is the same. go build touches even
// one that is up to date, which looks like a swap to a test that is starting it.
func copyIfChanged(from, to string) error {
	program, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if old, _ := os.ReadFile(to); bytes.Equal(old, program) {
		return nil
	}
	// By another process: a child forked while this one had it open would keep it from running.
	if out, err := exec.Command("cp", from, to+".new").CombinedOutput(); err != nil {
		return fmt.Errorf("copying %s: %w\n%s", from, err, out)
	}
	return os.Rename(to+".new", to)
}

// cheapPassphrases writes an overlay under which Argon2 takes 64 KiB, not 64 MiB:
// tests sign thousands of times. The product has no such switch, and the tests
// of the README and of a release build it as it is.
func cheapPassphrases(dir string) (overlay string, err error) {
	source, edited := filepath.Join(testenv.Root(), "internal", "person", "operator", "passphrase.go"), filepath.Join(dir, "passphrase.go")
	text, err := os.ReadFile(source)
	if err != nil {
		return "", err
	}
	before, after, found := strings.Cut(string(text), "MemoryKiB: 64 << 10")
	if !found {
		return "", fmt.Errorf("%s no longer sets Argon2's memory as the rig expects", source)
	}
	overlay = filepath.Join(dir, "overlay.json")
	return overlay, errors.Join(
		os.WriteFile(edited, []byte(before+"MemoryKiB: 64"+after), 0o644),
		os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %q}}`, source, edited), 0o644))
}

// Binary returns the postern binary.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, "./cmd/postern")
}
