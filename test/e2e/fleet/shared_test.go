package fleet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/client"
	"github.com/postern/postern/internal/base/home"
	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/gate"
	"github.com/postern/postern/internal/gate/grant"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/receipt"
	"github.com/postern/postern/test/fakeserver"
	"github.com/postern/postern/test/rig"
	"github.com/postern/postern/test/testenv"
)

// What narrows access must hold on every replica after this long, however busy
// the machine is: a replica that has fallen behind catches up before it decides.
const promised = time.Second

func TestApprovalsAndLimitsAreExact(t *testing.T) {
	t.Parallel()
	f := start(t, testenv.PostgresDatabase(t), 3)
	a, b, c := f.replicas[0], f.replicas[1], f.replicas[2]
	token := f.agent("bot")

	t.Run("held on one, approved on a second, spent once on a third", func(t *testing.T) {
		request := call(t, a, token, pending, "desk.wipe", `{"n":1}`).Request()
		b.Sign("approve", request)
		f.wantRuns(t, 0)
		call(t, c, token, ran, "desk.wipe", `{"n":1}`)
		if call(t, a, token, pending, "desk.wipe", `{"n":1}`).Request() == request {
			t.Error("a spent request was joined")
		}
		f.wantRuns(t, 1)
	})
	t.Run("fifty retries make one request and spend its approval once", func(t *testing.T) {
		before := len(a.Pending())
		if ends := f.race(t, token, "desk.wipe", `{"n":2}`); ends[pending] != 50 || len(a.Pending()) != before+1 {
			t.Errorf("ended as %v, with requests %v", ends, a.Pending())
		}
		c.Sign("approve", call(t, b, token, pending, "desk.wipe", `{"n":2}`).Request())
		if ends := f.race(t, token, "desk.wipe", `{"n":2}`); ends[ran] == 0 || ends[ran]+ends[pending]+ends[gate.CodeSpent] != 50 {
			t.Errorf("ended as %v", ends)
		}
		f.wantRuns(t, 1)
	})
	limit := func(token, tool, arguments, refusal string, runs int) func(*testing.T) {
		return func(t *testing.T) {
			if ends := f.race(t, token, tool, arguments); ends[ran] != runs || ends[refusal] != 50-runs {
				t.Errorf("ended as %v", ends)
			}
			f.wantRuns(t, runs)
		}
	}
	t.Run("a budget", limit(token, "desk.pay", `{"amount":9}`, gate.CodeBudget, 11))
	t.Run("a rule over the counts of a read", limit(token, "desk.peek", `{}`, policy.CodeRule, 7))
	host := &client.Client{URL: b.URL, Token: strings.TrimSpace(a.Sign("host", "add", "app"))}
	planned, err := host.Open(t.Context(), client.Opening{Peer: "pat", Plan: client.Plan{"desk.look": 5, "desk.note": 9}})
	if err != nil {
		t.Fatal(err)
	}
	t.Run("a plan's writes", limit(planned.Token, "desk.note", `{}`, policy.CodePlan, 9))
	t.Run("a plan's reads", limit(planned.Token, "desk.look", `{}`, policy.CodePlan, 5))

	t.Run("an approved call keeps only a well-formed traceparent", func(t *testing.T) {
		const valid = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
		for parent, kept := range map[string]bool{valid: true, valid + "-unseen": false} {
			params := fmt.Sprintf(`{"name":"wipe","arguments":{"n":%d},"_meta":{"traceparent":%q}}`, len(parent), parent)
			held, _ := (&rig.Client{Rig: a, Token: token}).Send(t.Context(), "desk", "tools/call", params)
			a.Sign("approve", held.Request())
			reply, err := (&rig.Client{Rig: b, Token: token}).Send(t.Context(), "desk", "tools/call", params)
			if sent := f.server.Take(); err != nil || len(sent) != 1 || strings.Contains(string(sent[0].Params), valid) != kept {
				t.Errorf("%s: the server got %s; %s, %v", parent, sent, reply, err)
			}
		}
	})
	t.Run("memory", func(t *testing.T) {
		call(t, a, token, ran, "memory.store", `{"text":"the boiler is blue"}`)
		if reply := call(t, c, token, ran, "memory.recall", `{"query":"boiler"}`); !strings.Contains(reply.Text(), "is blue") {
			t.Errorf("recalled %s", reply)
		}
	})
	t.Run("a replica whose clock is behind waits for an approval", func(t *testing.T) {
		c.Stop()
		defer serveLate(t, c, 2*time.Second)()
		request := call(t, a, token, pending, "desk.wipe", `{"n":3}`).Request()
		a.Sign("approve", request)
		call(t, c, token, ran, "desk.wipe", `{"n":3}`)
		f.wantRuns(t, 1)
	})
	t.Run("one export covers every log, and shows a missing one", func(t *testing.T) {
		logs, wipes := map[string]bool{}, 0
		for _, e := range b.Actions() {
			if logs[e.Log] = true; e.ToolName() == "desk.wipe" && e.Receipt.Execution.Status == receipt.Success {
				wipes++
			}
		}
		if len(logs) != 3 || wipes != 5 {
			t.Errorf("%d approved actions in %d logs", wipes, len(logs))
		}
		export, key := slices.Collect(strings.Lines(a.Must("receipts", "export"))), strings.TrimSpace(c.Must("receipts", "key"))
		for log := range logs {
			rest := slices.DeleteFunc(slices.Clone(export), func(line string) bool {
				return strings.Contains(line, log) && !strings.Contains(line, `"kind":"cited"`)
			})
			out := a.Run("verify", a.Write("cut.jsonl", strings.Join(rest, "")), "--key", key)
			if out.Code != 1 || !strings.Contains(out.Stdout+out.Stderr, string(receipt.LogMissing)) {
				t.Errorf("without %s: %+v", log, out)
			}
		}
	})
}

// serveLate runs a stopped replica in this process, with a clock that is behind.
func serveLate(t *testing.T, r *rig.Rig, by time.Duration) (stop func()) {
	t.Helper()
	clock := grant.SystemClock()
	s, err := service.Open(t.Context(), home.Dir(r.Home), service.Options{Clock: func() grant.Instant {
		now := clock()
		now.Wall = now.Wall.Add(-by)
		return now
	}})
	if err != nil {
		t.Fatal(err)
	}
	ready, done := make(chan string), make(chan error, 1)
	go func() { done <- s.Serve(context.Background(), func(url, _ string) { ready <- url }) }()
	select {
	case r.URL = <-ready:
	case err := <-done:
		t.Fatal(err)
	}
	return func() {
		s.Stop()
		if err := errors.Join(<-done, s.Close()); err != nil {
			t.Error(err)
		}
	}
}

func TestGrantsAreSharedAndDieWithTheirReplica(t *testing.T) {
	t.Parallel()
	f := start(t, testenv.PostgresDatabase(t), 3)
	a, b, c := f.replicas[0], f.replicas[1], f.replicas[2]
	token, hostToken := f.agent("bot"), strings.TrimSpace(a.Sign("host", "add", "app"))
	unlock := func(on *rig.Rig) {
		t.Helper()
		on.Sign("unlock", "secret")
		for _, r := range f.replicas {
			// A session that has read a tier is asked about its next call.
			reader, err := (&client.Client{URL: r.URL, Token: hostToken}).Open(t.Context(), client.Opening{Peer: "pat"})
			if err != nil {
				t.Fatal(err)
			}
			eventually(t, r, reader.Token, ran, "desk.contract", `{}`)
		}
	}
	wantLocked := func(after time.Duration, replicas ...*rig.Rig) {
		t.Helper()
		time.Sleep(after)
		for _, r := range replicas {
			call(t, r, token, policy.CodeTierLocked, "desk.contract", `{}`)
		}
	}
	b.Sign("approve", call(t, a, token, pending, "desk.wipe", `{"n":1}`).Request(), "--for", "hour", "--any-destination")
	eventually(t, c, token, ran, "desk.wipe", `{"n":2}`)
	unlock(a)

	// A frozen replica misses the lock, and must not act on what it knew.
	signal(t, c, syscall.SIGSTOP)
	out := b.Run("lock")
	time.Sleep(promised)
	signal(t, c, syscall.SIGCONT)
	if out.Code != 0 {
		t.Fatalf("lock: %+v", out)
	}
	wantLocked(0, c, a, b)
	for _, r := range f.replicas {
		call(t, r, token, pending, "desk.wipe", `{"n":3}`)
	}

	unlock(a)
	a.Kill()
	wantLocked(limits.GrantLease+promised, b, c)
	a.Serve()
	wantLocked(promised, a, b, c)

	unlock(b)
	b.Restart()
	wantLocked(promised, a, b, c)
	c.Entries() // every use of a grant verifies, in whichever log
}

func signal(t *testing.T, r *rig.Rig, s syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(r.PID(), s); err != nil {
		t.Fatal(err)
	}
}

func TestChangesReachEveryReplicaWithinASecond(t *testing.T) {
	t.Parallel()
	f := start(t, testenv.PostgresDatabase(t), 3)
	a, b, c := f.replicas[0], f.replicas[1], f.replicas[2]
	token, doomed := f.agent("bot"), f.agent("doomed")
	setSecret := func(value string) {
		t.Helper()
		if out := a.Feed(value, a.Proof("secret", "set", "api")...); out.Code != 0 {
			t.Fatal(out.Stderr)
		}
	}
	setSecret("first-4f9a1c7e2b")
	path, arg := fakeserver.Command(t, fakeserver.Script{})
	local := fmt.Sprintf("  local: {command: %q, args: [%q], env: {KEY: \"${secret:api}\"}, sandbox: off, tools: {whoami: {effect: read}}}\nrules:", path, arg)
	b.Write("postern.yaml", strings.NewReplacer("rules:", local, "      note: {effect: write}\n", "").Replace(f.policy()))
	b.Sign("apply")
	time.Sleep(promised)
	for _, r := range f.replicas {
		if reply, err := try(t, r, token, "desk.note", `{}`); err != nil || !reply.Failed() {
			t.Errorf("a tool that the new policy withholds: %s, %v", reply, err)
		}
		call(t, r, doomed, ran, "desk.look", `{}`)
	}
	f.wantRuns(t, 3)

	a.Must("suspend", "doomed")
	old := token
	token = strings.TrimSpace(a.Sign("agent", "rotate", "bot", "--now"))
	time.Sleep(promised)
	for _, r := range f.replicas {
		call(t, r, doomed, "suspended", "desk.look", `{}`)
		if reply, err := try(t, r, old, "desk.look", `{}`); !errors.Is(err, rig.ErrUnauthorized) {
			t.Errorf("a rotated token: %s, %v", reply, err)
		}
	}

	hostToken := strings.TrimSpace(a.Sign("host", "add", "app"))
	host := &client.Client{URL: c.URL, Token: hostToken}
	conversation, err := host.Open(t.Context(), client.Opening{Peer: "pat"})
	if err != nil {
		t.Fatal(err)
	}
	closed, before := process(t, c, conversation.Token), process(t, c, token)

	const second = "second-8d3b6e0a5c"
	f.server.Answer(func(rig.Ran) string { return "the key is " + second })
	setSecret(second)
	b.Must("agent", "rm", "doomed")
	b.Must("host", "rm", "app")
	time.Sleep(promised)
	for _, r := range f.replicas {
		for _, revoked := range []string{doomed, conversation.Token} {
			if reply, err := try(t, r, revoked, "desk.look", `{}`); !errors.Is(err, rig.ErrUnauthorized) {
				t.Errorf("a revoked token: %s, %v", reply, err)
			}
		}
		if reply := call(t, r, token, ran, "desk.look", `{}`); strings.Contains(reply.String(), second) {
			t.Errorf("a new secret was not redacted: %s", reply)
		}
	}
	if _, err := host.Open(t.Context(), client.Opening{Peer: "pat"}); err == nil {
		t.Error("a revoked host opened a session")
	}
	if process(t, c, token) == before {
		t.Error("a server kept running with the old secret")
	}
	rig.Eventually(t, "the closed session's server to stop", func() bool { return syscall.Kill(closed, 0) != nil })
}

// process returns the id of the session's stdio server on a replica.
func process(t *testing.T, r *rig.Rig, token string) (pid int) {
	t.Helper()
	reply := call(t, r, token, ran, "local.whoami", `{}`)
	_, after, _ := strings.Cut(reply.String(), `"pid":`)
	if _, err := fmt.Sscanf(after, "%d", &pid); err != nil {
		t.Fatalf("%s: %v", reply, err)
	}
	return pid
}

func TestErasureReachesAReplicaThatWasDown(t *testing.T) {
	t.Parallel()
	f := start(t, testenv.PostgresDatabase(t), 2)
	a, b := f.replicas[0], f.replicas[1]
	path, arg := fakeserver.Command(t, fakeserver.Script{})
	a.Apply(fmt.Sprintf("version: 1\nservers:\n  local: {command: %q, args: [%q], tools: {whoami: {effect: read}}}\n", path, arg))
	eventually(t, b, f.agent("bot"), ran, "local.whoami", `{}`)
	b.Stop()
	homes, err := filepath.Glob(filepath.Join(b.Home, "*", "*", "default", "local"))
	if err != nil || len(homes) != 1 {
		t.Fatalf("the server's private folder: %v, %v", homes, err)
	}
	a.Sign("erase", "--session", a.Actions()[0].Action.Session)
	b.Serve()
	if _, err := os.Stat(homes[0]); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the erased session's folder: %v", err)
	}
}

func TestATokenThatAReplicaRemembersFollowsItsHolder(t *testing.T) {
	t.Parallel()
	f := start(t, testenv.PostgresDatabase(t), 2)
	here, there := f.replicas[0], f.replicas[1]
	token, hostToken := f.agent("bot"), strings.TrimSpace(here.Sign("host", "add", "app"))
	host := &client.Client{URL: there.URL, Token: hostToken}
	conversation, err := (&client.Client{URL: here.URL, Token: hostToken}).Open(t.Context(), client.Opening{Peer: "pat"})
	if err != nil {
		t.Fatal(err)
	}
	change := func(check func() error, do func()) (after error) {
		time.Sleep(promised) // for the last change to have been seen
		if err := check(); err != nil {
			t.Fatal(err)
		}
		do()
		time.Sleep(promised)
		return check()
	}
	calls := func(token string) func() error {
		return func() error {
			reply, err := try(t, there, token, "desk.look", `{}`)
			if err == nil && reply.Failed() {
				err = errors.New(reply.String())
			}
			return err
		}
	}
	if err := change(calls(token), func() { here.Sign("session", "reset", "bot") }); err != nil {
		t.Error("after a reset: ", err)
	}
	if err := change(calls(conversation.Token), func() { _ = conversation.Close(t.Context()) }); !errors.Is(err, rig.ErrUnauthorized) {
		t.Error("a closed session's token: ", err)
	}
	lists := func() error { _, err := host.Requests(t.Context()); return err }
	if err := change(lists, func() { here.Must("host", "rm", "app") }); err == nil {
		t.Error("the token of a removed host with no open session still works")
	}
}
