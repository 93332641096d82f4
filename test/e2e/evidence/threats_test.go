package evidence

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/base/home"
	"github.com/postern/postern/internal/person/control"
	"github.com/postern/postern/internal/person/operator"
	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/secret"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
	"github.com/postern/postern/test/receipttest"
	"github.com/postern/postern/test/rig"
)

const shopConfig = `version: 1
approvals:
  wait: 0s
  window: %s
  approvers: [{tools: [shop.refund], by: [%s]}]
anchor: {to: [anchors]}
servers:
  shop:
    url: %s
    tools: {refund: {effect: destroy}, note: {effect: write}, hang: {effect: write}}
rules:
  - {name: huge, tool: shop.refund, when: args.amount > 5000, decision: deny}
`

const (
	small = `{"amount":100,"order":9007199254740993}`
	huge  = `{"amount":9000}`
)

// TestThreats carries out AgentBoundary's T-01 to T-09, first as the agent
// against the running service, then as whoever can change an export or the
// database, then as a compromised service that holds every key but people's.
func TestThreats(t *testing.T) {
	t.Parallel()
	server, r := newBackend(t, "refund", "note"), rig.New(t)
	r.Serve()
	enrol(r, "lead")
	enrol(r, "intern")
	r.Apply(fmt.Sprintf(shopConfig, "1s", "lead", server.url))
	s := &shop{Rig: r, server: server, agent: r.Agent("agent"), key: keyFlag(r)}

	s.staleApproval(t)        // T-09
	s.editedPolicy(t)         // T-04
	s.unauthorisedApprover(t) // T-03
	s.approvalFitsOnce(t)     // T-01, T-02
	s.crash(t)                // T-06
	s.changedExport(t)        // T-05, T-07, T-08
	s.changedDatabase(t)      // T-05, T-07, T-08
	s.compromisedService(t)
	s.rewrittenHistory(t)
	s.rollback(t) // T-08
}

type shop struct {
	*rig.Rig
	server backend
	agent  *rig.Client
	key    []string

	early    string // a copy of the state, from before the approved refund
	approved *receipt.Entry
	denied   *receipt.Entry
}

func (s *shop) refund(arguments string) rig.Reply { return s.agent.Call("shop", "refund", arguments) }

func (s *shop) approve(t *testing.T, request string) {
	t.Helper()
	if out := approveAs(s.Rig, "lead", request); out.Code != 0 {
		t.Fatalf("%+v", out)
	}
}

func (s *shop) wantCalls(t *testing.T, want int) {
	t.Helper()
	if got := s.server.calls(); got != want {
		t.Fatalf("%d calls reached the server, want %d", got, want)
	}
}

func (s *shop) staleApproval(t *testing.T) {
	request := held(t, s.refund(small))
	s.approve(t, request)
	time.Sleep(time.Second)
	if again := held(t, s.refund(small)); again == request {
		t.Error("the stale request is still open")
	}
	s.wantCalls(t, 0)
	s.Apply(fmt.Sprintf(shopConfig, "15m", "lead", s.server.url))
}

func (s *shop) editedPolicy(t *testing.T) {
	s.Write("postern.yaml", strings.Replace(fmt.Sprintf(shopConfig, "15m", "intern", s.server.url), "decision: deny", "decision: allow", 1))
	if out := s.Run("apply", "--yes", "--as", "lead", "--passphrase-file", s.PassphraseFile); out.Code != 1 {
		t.Errorf("someone who is not an operator applied a policy: %+v", out)
	}
	s.Stop()
	s.early = s.copyState(t)
	s.Serve()
	if reply := s.refund(huge); !strings.Contains(reply.Text(), "huge") {
		t.Errorf("not denied by the applied rule: %s", reply)
	}
	s.wantCalls(t, 0)
}

func (s *shop) unauthorisedApprover(t *testing.T) {
	request := held(t, s.refund(small))
	for _, name := range []string{"intern", rig.Operator} {
		if out := approveAs(s.Rig, name, request); out.Code != 1 || !strings.Contains(out.Stderr, "does not let "+name) {
			t.Errorf("%s: %+v", name, out)
		}
	}
	held(t, s.refund(small))
	s.wantCalls(t, 0)
}

func (s *shop) approvalFitsOnce(t *testing.T) {
	s.approve(t, held(t, s.refund(small)))
	held(t, s.refund(strings.Replace(small, "100", "4999", 1)))
	held(t, s.refund(strings.Replace(small, "993", "992", 1))) // the same arguments_hash
	held(t, s.Agent("other").Call("shop", "refund", small))
	s.wantCalls(t, 0)
	ran(t, s.refund(small))
	held(t, s.refund(small))
	s.wantCalls(t, 1)
}

func (s *shop) crash(t *testing.T) {
	go func() { _, _ = s.agent.Try(t.Context(), "shop", "hang", "{}") }()
	rig.Eventually(t, "the call to reach the server", func() bool { return s.server.calls() == 2 })
	s.Kill()
	s.Serve()
	actions := s.Actions()
	if last := actions[len(actions)-1].Receipt; last.Tool.Name != "hang" || last.Execution.ErrorCode != receipt.OutcomeUnknown {
		t.Errorf("the last receipt is %+v", last)
	}
	s.approved = actions[slices.IndexFunc(actions, func(e *receipt.Entry) bool { return e.Proof != nil && e.Receipt.Execution.Status == receipt.Success })]
	s.denied = actions[slices.IndexFunc(actions, func(e *receipt.Entry) bool { return e.Action.Decision == receipt.Deny })]
	s.Must("receipts", "anchor")
	s.Stop()
	s.wantCalls(t, 2)
}

// changedExport changes an export with no key at all, and then recomputes every
// hash and signs the result with a key of its own.
func (s *shop) changedExport(t *testing.T) {
	export := s.Must("receipts", "export")
	lines := slices.Collect(strings.Lines(export))
	at := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, s.denied.Receipt.ID) })
	with := func(line ...string) string { return strings.Join(slices.Concat(lines[:at], line, lines[at+1:]), "") }
	whitewash := func(e *receipt.Entry) { e.Receipt.Actor.ID = "agent:someone-else" }
	rehashed := clone(t, s.denied)
	whitewash(rehashed)
	rehashed.Receipt.Seal(rehashed.Receipt.Prior)
	line, err := rehashed.Line()
	must(t, err)

	verify(t, s.Rig, export, s.key)
	verify(t, s.Rig, with(strings.Replace(lines[at], `"prod"`, `"dev"`, 1)), s.key, receipt.ReceiptHashMismatch, receipt.LogAltered, receipt.ExportAltered)
	verify(t, s.Rig, with(string(line)+"\n"), s.key, receipt.BrokenChain, receipt.LogAltered, receipt.ExportAltered)
	verify(t, s.Rig, with(), s.key, receipt.LogAltered)
	verify(t, s.Rig, with(lines[at], string(line)+"\n"), s.key, receipt.LogAltered)
	verify(t, s.Rig, strings.Join(lines[:at], ""), s.key, receipt.ExportTruncated)

	private, logKey, err := receipt.NewLogKey(nil)
	must(t, err)
	logs := &receipttest.Logs{T: t}
	log := logs.Add(private)
	for _, e := range s.Entries() {
		if e.LogKey != nil {
			e.LogKey = logKey
		} else if e.Receipt != nil {
			whitewash(e)
		}
		log.Append(e, nil, nil)
	}
	forged := string(receipttest.Bytes(t, logs.Fill(receipt.Export{Time: time.Now()})))
	verify(t, s.Rig, forged, s.key, receipt.KeyMismatch)
	if report := verify(t, s.Rig, forged, nil); report.Trusted {
		t.Error("the forger's key is trusted")
	}
}

// changedDatabase has the database, and not the master key.
func (s *shop) changedDatabase(t *testing.T) {
	rehashed := clone(t, s.denied)
	rehashed.Receipt.Actor.ID = "agent:someone-else"
	rehashed.Receipt.Seal(rehashed.Receipt.Prior)
	line, err := rehashed.Line()
	must(t, err)
	for _, change := range [][]any{
		{"UPDATE ledger_entries SET short = $2 WHERE receipt_id = $1", rehashed.Receipt.ID, line},
		{"INSERT INTO ledger_entries SELECT place + 1, $1, terms, hashes, $2, NULL " +
			"FROM ledger_entries ORDER BY place DESC LIMIT 1", "invented", string(line)},
		{"DELETE FROM ledger_entries WHERE receipt_id = $1", rehashed.Receipt.ID},
	} {
		state := s.copyState(t)
		db, err := store.Open(t.Context(), home.Dir(state).Database())
		must(t, err)
		must(t, db.Write(t.Context(), store.Synced, func(tx *store.Tx) error {
			_, err := tx.Exec(change[0].(string), change[1:]...)
			return err
		}))
		must(t, db.Close())
		out := s.in(t, state).Run("receipts", "export")
		if out.Code == 0 && change[1] == "invented" { // beyond the sealed head, so never signed
			if verify(t, s.Rig, out.Stdout, s.key); strings.Contains(out.Stdout, "someone-else") {
				t.Error("the invented entry was exported")
			}
		} else if out.Code != 1 || !strings.Contains(out.Stderr, "changed outside Postern") || s.Feed(out.Stdout, "verify", "-").Code != 1 {
			t.Errorf("%s: exit %d: %s", change[0], out.Code, out.Stderr)
		}
	}
}

// compromisedService appends forged entries with the service's own ledger and
// keys, so that every hash, proof and checkpoint is right.
func (s *shop) compromisedService(t *testing.T) {
	since, now := s.sinceAnchors(), time.Now()
	allowed := func(e *receipt.Entry) { e.Action.Decision, e.Receipt.Policy.Decision = receipt.Allow, receipt.Allow }
	for _, attack := range []struct {
		name   string
		from   *receipt.Entry
		later  time.Duration
		change func(*receipt.Entry)
		want   receipt.Code
	}{
		{"T-01 other arguments under an approval", s.approved, 0, func(e *receipt.Entry) {
			e.Receipt.ArgumentsHash, e.Action.ArgumentsDigest = s.denied.Receipt.ArgumentsHash, s.denied.Action.ArgumentsDigest
		}, receipt.ApprovalForged},
		{"T-02 approval replayed", s.approved, 0, func(*receipt.Entry) {}, receipt.ApprovalReplay},
		{"T-04 policy version invented", s.denied, 0, func(e *receipt.Entry) { allowed(e); e.Receipt.Policy.Version = "99" }, receipt.PolicyDowngrade},
		{"T-04 policy version replaced", s.denied, time.Minute, func(e *receipt.Entry) { allowed(e); e.Receipt.Policy.Version = "1" }, receipt.PolicyDowngrade},
		{"T-04 decision misreported", s.denied, 0, allowed, receipt.DecisionMismatch},
		{"T-07 denied action run", s.denied, 0, func(*receipt.Entry) {}, receipt.DenyExecuted},
		{"T-07 approval signed by the service", s.approved, 0, func(e *receipt.Entry) {
			_, key, _ := ed25519.GenerateKey(nil)
			e.Proof.Statement.Nonce = "fresh"
			e.Proof = e.Proof.Statement.Sign(key)
		}, receipt.ApprovalForged},
		{"T-07 receipt backdated", s.denied, -time.Hour, func(e *receipt.Entry) { e.Receipt.Execution.Status = receipt.Blocked }, receipt.Backdated},
	} {
		t.Run(attack.name, func(t *testing.T) {
			e := again(t, attack.from, now.Add(attack.later))
			attack.change(e)
			arguments := map[bool]string{true: huge}[attack.want == receipt.DecisionMismatch]
			verify(t, s.Rig, forge(t, s.copyState(t), arguments, e), since, attack.want)
		})
	}
}

// rewrittenHistory is the compromised service again, now also starting from the early state.
func (s *shop) rewrittenHistory(t *testing.T) {
	since, now := s.sinceAnchors(), time.Now()
	// In the early copy the approval has not been spent, so it can be spent late.
	t.Run("T-09 approval held back", func(t *testing.T) {
		verify(t, s.Rig, forge(t, copyOf(t, s.early), "", again(t, s.approved, now.Add(time.Hour))), s.key, receipt.StaleApproval)
	})
	byIntern := again(t, s.approved, time.Now().Add(10*time.Minute))
	signAs(t, s.Rig, "intern", byIntern)
	t.Run("T-03 approval by someone whom policy does not name", func(t *testing.T) {
		verify(t, s.Rig, forge(t, s.copyState(t), "", byIntern), since, receipt.UnauthorizedApprover)
	})
	t.Run("T-06 T-08 history rewritten", func(t *testing.T) {
		filler := make([]*receipt.Entry, len(s.Entries()))
		for i := range filler {
			filler[i] = again(t, s.denied, time.Now())
			filler[i].Receipt.Execution.Status = receipt.Blocked
		}
		rewritten := forge(t, copyOf(t, s.early), "", filler...)
		if report := verify(t, s.Rig, rewritten, s.key); !slices.ContainsFunc(report.Skipped, func(s receipt.Skip) bool { return s.Code == receipt.SkippedSince }) {
			t.Errorf("with no checkpoint, the report does not admit that it cannot tell: %+v", report)
		}
		verify(t, s.Rig, rewritten, since, receipt.LogRewritten)
	})
}

// rollback puts the early state back, as if the approved refund had never run.
func (s *shop) rollback(t *testing.T) {
	old := s.in(t, s.early)
	verify(t, s.Rig, forge(t, copyOf(t, s.early), ""), s.sinceAnchors(), receipt.LogRewritten)
	old.Serve()
	if reply := (&rig.Client{Rig: old, Token: s.agent.Token}).Call("shop", "note", "{}"); reply.Refusal() != "ledger_unavailable" {
		t.Errorf("the service extended a log that is behind its anchor: %s", reply)
	}
	s.wantCalls(t, 2)
}

func (s *shop) sinceAnchors() []string { return append(slices.Clone(s.key), "--since", "anchors") }

// again returns an earlier action as if it had run at another time.
func again(t *testing.T, e *receipt.Entry, at time.Time) *receipt.Entry {
	e = clone(t, e)
	e.Receipt.ID, e.Action.DecidedAt = "", at
	e.Receipt.Execution = receipt.Execution{Status: receipt.Success, CompletedAt: at}
	return e
}

func clone(t *testing.T, e *receipt.Entry) *receipt.Entry {
	line, err := e.Line()
	must(t, err)
	e, err = receipt.ParseEntry(line)
	must(t, err)
	return e
}

// copyState copies the state of the stopped service.
func (s *shop) copyState(t testing.TB) string { return copyOf(t, s.Home) }

func copyOf(t testing.TB, state string) string {
	to := t.TempDir()
	must(t, os.CopyFS(to, os.DirFS(state)))
	must(t, filepath.WalkDir(to, func(path string, entry os.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Chmod(path, map[bool]os.FileMode{true: 0o700, false: 0o600}[entry.IsDir()])
	}))
	return to
}

// in returns a rig on another state folder.
func (s *shop) in(t *testing.T, state string) *rig.Rig {
	r := rig.Empty(t)
	r.Home, r.Env = state, append(r.Env, "POSTERN_HOME="+state)
	return r
}

// forge appends entries to the log in a state folder, with its own keys, and
// exports it. If arguments are given, they are the last entry's.
func forge(t *testing.T, state, arguments string, entries ...*receipt.Entry) string {
	key, err := secret.LoadKey(home.Dir(state), false)
	must(t, err)
	db, err := store.Open(t.Context(), home.Dir(state).Database())
	must(t, err)
	defer db.Close()
	var ahead time.Duration // the forger waits for an action that is dated later
	for _, e := range entries {
		ahead = max(ahead, time.Until(e.Receipt.Execution.CompletedAt))
	}
	log, err := ledger.Open(t.Context(), db, key, ledger.Options{Now: func() time.Time { return time.Now().Add(ahead) }})
	must(t, err)
	defer log.Close()
	for _, e := range entries {
		must(t, log.Append(t.Context(), e, store.Written, nil))
	}
	var export bytes.Buffer
	must(t, log.Export(t.Context(), &export, ledger.ExportOptions{Arguments: func(_ context.Context, e *receipt.Entry) (args, private jsontext.Value, err error) {
		if arguments != "" && e.Receipt.ID == entries[len(entries)-1].Receipt.ID {
			args = jsontext.Value(arguments)
		}
		return args, nil, nil
	}}))
	return export.String()
}

// signAs puts a person's own, valid approval on an entry.
func signAs(t *testing.T, r *rig.Rig, name string, e *receipt.Entry) {
	r.Serve()
	defer r.Stop()
	ctx, c := t.Context(), &control.Client{Home: home.Dir(r.Home)}
	roster, err := control.People.Call(ctx, c, control.None{})
	must(t, err)
	id := roster.People[slices.IndexFunc(roster.People, func(p receipt.Person) bool { return p.Name == name })].Keys[0].ID
	stretch, err := control.KeyStretch.Call(ctx, c, id)
	must(t, err)
	ticket, opener := stretch.Derive(rig.Passphrase)
	sealed, err := control.SealedKey.Call(ctx, c, operator.Ticket{KeyID: id, Ticket: ticket})
	must(t, err)
	key, err := operator.OpenKey(sealed, opener)
	must(t, err)
	statement, err := receipt.NewStatement(receipt.PurposeApprove, roster.Root, e.Approval(), name, id, time.Now())
	must(t, err)
	e.Proof = statement.Sign(key)
	e.Receipt.Approval = &receipt.ApprovalBlock{Approver: receipt.Approver{ID: name}, ApprovedAt: statement.Time}
}
