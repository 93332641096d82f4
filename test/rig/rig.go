// Package rig drives the real postern binary in end-to-end tests. New makes an
// installation in temporary folders, Apply and Serve bring it up, and Agent
// returns a plain MCP client of it. Everything is stopped when the test ends.
package rig

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/receipt"
)

// The first operator of every rig.
const (
	Operator   = "operator"
	Passphrase = "correct horse battery staple"
)

// Rig is one installation.
type Rig struct {
	T              testing.TB
	Home           string // POSTERN_HOME
	Dir            string // where commands run, and postern.yaml is
	PassphraseFile string
	Env            []string
	Program        string // the binary to run, if not this build
	// Prepare, if set, sees each command before it starts.
	Prepare func(*exec.Cmd)

	URL     string // the agents' URL, after Serve
	Console string
	service *exec.Cmd
	exited  chan struct{}
}

// personal matches the variables that hold the developer's own credentials, or
// lead to their files. `setup --yes` would store the first and change the second.
var personal = regexp.MustCompile(`^(?i:\w+_(TOKEN|API_KEY)|(XDG|ANTHROPIC|CLAUDE|CODEX|OPENAI|GEMINI|GOOGLE|COPILOT|GH|GIT_CONFIG)_\w+|NPM_CONFIG_USERCONFIG|NETRC|HOME)=`)

// Empty returns a rig in which `postern init` has not been run. Its user has an empty home.
func Empty(t testing.TB) *Rig {
	t.Helper()
	root := t.TempDir()
	r := &Rig{T: t, Home: filepath.Join(root, "state"), Dir: filepath.Join(root, "work"), PassphraseFile: filepath.Join(root, "passphrase")}
	r.Env = append(slices.DeleteFunc(os.Environ(), personal.MatchString), "HOME="+t.TempDir(),
		"POSTERN_HOME="+r.Home, "POSTERN_KEYCHAIN=off", "POSTERN_URL=", "DISPLAY=", "WAYLAND_DISPLAY=", "DBUS_SESSION_BUS_ADDRESS=")
	if err := errors.Join(os.Mkdir(r.Dir, 0o755), os.WriteFile(r.PassphraseFile, []byte(Passphrase+"\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Stop)
	return r
}

// New returns an initialised installation, with no policy and no service running.
func New(t testing.TB) *Rig {
	t.Helper()
	r := Empty(t)
	r.Sign("init")
	return r
}

// Command returns a postern command, not yet started. It has no terminal.
func (r *Rig) Command(args ...string) *exec.Cmd {
	r.T.Helper()
	cmd := exec.Command(cmp.Or(r.Program, Binary(r.T)), args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = r.Dir, r.Env, &syscall.SysProcAttr{Setsid: true}
	if r.Prepare != nil {
		r.Prepare(cmd)
	}
	return cmd
}

// Output is how a command ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command, which may fail.
func (r *Rig) Run(args ...string) Output {
	r.T.Helper()
	return r.Feed("", args...)
}

// Feed is Run with standard input.
func (r *Rig) Feed(stdin string, args ...string) Output {
	r.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := r.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		r.T.Fatal(err)
	}
	return Output{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Must runs a command that has to succeed, and returns its output.
func (r *Rig) Must(args ...string) string {
	r.T.Helper()
	out := r.Run(args...)
	if out.Code != 0 {
		r.T.Fatalf("postern %s: exit %d\n%s%s", strings.Join(args, " "), out.Code, out.Stdout, out.Stderr)
	}
	return out.Stdout
}

// Proof returns args with the flags that sign as the first operator.
func (r *Rig) Proof(args ...string) []string {
	return append(args[:len(args):len(args)], "--yes", "--as", Operator, "--passphrase-file", r.PassphraseFile)
}

// Sign is Must with the first operator's proof.
func (r *Rig) Sign(args ...string) string {
	r.T.Helper()
	_, unused := os.Stat(filepath.Join(r.Home, "agents.address"))
	out := r.Must(r.Proof(args...)...)
	if args[0] == "init" && unused != nil {
		if err := r.takePorts(); err != nil {
			r.T.Fatal(err)
		}
	}
	return out
}

// JSON runs a command with --json and reads its output into v.
func (r *Rig) JSON(v any, args ...string) {
	r.T.Helper()
	if err := json.Unmarshal([]byte(r.Must(append(args[:len(args):len(args)], "--json")...)), v); err != nil {
		r.T.Fatal(err)
	}
}

// Write writes a file in Dir and returns its path.
func (r *Rig) Write(name, text string) string {
	r.T.Helper()
	path := filepath.Join(r.Dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		r.T.Fatal(err)
	}
	return path
}

// Apply writes postern.yaml and applies it. A warning fails the test.
func (r *Rig) Apply(config string) string {
	r.T.Helper()
	r.Write("postern.yaml", config)
	out := r.Run(r.Proof("apply")...)
	if out.Code != 0 || out.Stderr != "" {
		r.T.Fatalf("postern apply: exit %d\n%s", out.Code, out.Stderr)
	}
	return out.Stdout
}

// Request is an element of `postern approvals --json`.
type Request struct {
	ID        string `json:"id"`
	Tool      string `json:"tool"`
	Arguments string `json:"arguments_text"`
}

// Pending returns the requests that wait.
func (r *Rig) Pending() (pending []Request) {
	r.T.Helper()
	r.JSON(&pending, "approvals")
	return pending
}

// AwaitRequest returns the first request, once there is one.
func (r *Rig) AwaitRequest() (first Request) {
	r.T.Helper()
	Eventually(r.T, "a request", func() bool {
		for _, first = range r.Pending() {
			return true
		}
		return false
	})
	return first
}

// Entries exports the log, verifies the export against the installation's key,
// and returns its entries.
func (r *Rig) Entries() (entries []*receipt.Entry) {
	r.T.Helper()
	export := r.Must("receipts", "export")
	r.Must("verify", r.Write("export.jsonl", export), "--key", strings.TrimSpace(r.Must("receipts", "key")))
	for line := range strings.Lines(export) {
		if e, err := receipt.ParseEntry([]byte(strings.TrimSpace(line))); err == nil {
			entries = append(entries, e)
		}
	}
	return entries
}

// Actions is Entries, for actions alone.
func (r *Rig) Actions() (actions []*receipt.Entry) {
	r.T.Helper()
	for _, e := range r.Entries() {
		if e.Receipt != nil {
			actions = append(actions, e)
		}
	}
	return actions
}

// Holding returns the files in the state folder that contain text.
func (r *Rig) Holding(text string) (files []string) {
	r.T.Helper()
	err := filepath.WalkDir(r.Home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		if bytes.Contains(content, []byte(text)) {
			files = append(files, path)
		}
		return err
	})
	if err != nil {
		r.T.Fatal(err)
	}
	return files
}

// Eventually waits for a condition. Its deadline only ends a test that has failed.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
