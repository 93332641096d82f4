package receipts

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/postern/postern/client"
	"github.com/postern/postern/internal/gate"
	"github.com/postern/postern/test/rig"
)

func startDesk(t *testing.T) *rig.Rig {
	t.Parallel()
	r := rig.New(t)
	r.Apply(fmt.Sprintf(`version: 1
approvals: {wait: 0s}
hosts: {app: {}}
servers:
  desk:
    url: %s
    tools:
      contract: {effect: read, tier: secret}
      note: {effect: write}
      pay: {effect: write, budget: {calls: 1, period: 24h}}
      open: {effect: write, budget: {calls: 1}}
`, rig.NewServer(t, "contract", "note", "pay", "open").URL))
	r.Serve()
	return r
}

func expect(t *testing.T, c *rig.Client, tool, refusal string) {
	t.Helper()
	if reply := c.Call("desk", tool, `{}`); reply.Refusal() != refusal {
		t.Errorf("%s: want %q, got %s", tool, refusal, reply)
	}
}

func changeRows(t *testing.T, r *rig.Rig, statements string) {
	db, err := sql.Open("sqlite", filepath.Join(r.Home, "postern.db")+"?_pragma=busy_timeout(60000)")
	must(t, err)
	defer db.Close()
	_, err = db.Exec(statements)
	must(t, err)
}

func TestRowsChangedBehindTheServicesBackLoosenNothing(t *testing.T) {
	r := startDesk(t)
	change := func(statements string) { changeRows(t, r, statements) }
	reader, payer, gone := r.Agent("reader"), r.Agent("payer"), r.Agent("gone")
	host := &client.Client{Token: strings.TrimSpace(r.Sign("host", "add", "app"))}
	r.Sign("unlock", "secret")
	expect(t, reader, "contract", "")
	expect(t, reader, "note", gate.CodePending)
	expect(t, payer, "pay", "")
	expect(t, payer, "open", "")
	change(`CREATE TABLE earlier AS SELECT * FROM credentials`)
	r.Must("agent", "rm", "gone")
	r.Kill()
	change(`DELETE FROM journal WHERE session IN (SELECT id FROM sessions WHERE agent = 'reader');
		DELETE FROM budget_charges; DELETE FROM requests;
		INSERT OR IGNORE INTO credentials SELECT * FROM earlier; UPDATE sessions SET closed_at = 0;
		INSERT INTO peers VALUES ('default', 'app', 'mallory', 1, 1)`)
	r.Serve()

	expect(t, reader, "note", gate.CodeUnrecorded)
	expect(t, payer, "pay", gate.CodeBudget)
	expect(t, payer, "open", gate.CodeBudget)
	if reply, err := gone.Try(t.Context(), "desk", "note", `{}`); !errors.Is(err, rig.ErrUnauthorized) {
		t.Errorf("a revoked token: %s, %v", reply, err)
	}
	host.URL = r.URL
	if _, err := host.Open(t.Context(), client.Opening{Peer: "mallory"}); err == nil || !strings.Contains(err.Error(), "not paired") {
		t.Errorf("a planted pairing: %v", err)
	}
	contains(t, reader.Call("desk", "note", `{}`).Text(), "postern session reset")
	r.Sign("session", "reset", "reader")
	expect(t, reader, "note", "")

	r.Feed("9f8b7c6d5e4f3a2b1c0d9e8f7a6b5c4d", r.Proof("secret", "set", "api")...)
	r.Restart()
	r.Stop()
	change(`DELETE FROM secrets WHERE name = 'api'`)
	contains(t, r.Run("secret", "list").Stderr, "deleted or put back outside Postern")
}

func TestAResetRefillsNoBudgetThatHasAPeriod(t *testing.T) {
	r := startDesk(t)
	agent, other := r.Agent("bot"), r.Agent("other")
	expect(t, agent, "pay", "")
	for range 2 {
		expect(t, agent, "open", "")
		r.Sign("session", "reset", "bot")
		r.Restart()
		expect(t, agent, "pay", gate.CodeBudget)
	}
	expect(t, other, "pay", "")
	for _, damage := range []string{`UPDATE sessions SET snapshot = x'00' WHERE agent = 'bot'`, `DELETE FROM sessions WHERE agent = 'bot'`} {
		r.Stop()
		changeRows(t, r, damage)
		r.Serve()
		expect(t, agent, "pay", gate.CodeUnrecorded)
		r.Sign("session", "reset", "bot")
		expect(t, agent, "pay", gate.CodeBudget)
	}
}

func TestErasingAnUnknownPeerLogsNothing(t *testing.T) {
	r := startDesk(t)
	if out := r.Run(r.Proof("erase", "--peer", "stranger@example.com")...); out.Code != 1 || !strings.Contains(out.Stderr, "no session") {
		t.Errorf("got %+v", out)
	}
	if files := r.Holding("stranger@example.com"); len(files) > 0 {
		t.Errorf("the address is in %s", files)
	}
}

func TestSessionShowHasEveryStep(t *testing.T) {
	r := startDesk(t)
	agent := r.Agent("bot")
	expect(t, agent, "pay", "")
	for range 299 {
		expect(t, agent, "note", "")
	}
	shown := r.Must("session", "show", "bot")
	if first, n := strings.Index(shown, "desk.pay"), strings.Count(shown, "desk.note"); n != 299 || first < 0 || first > strings.Index(shown, "desk.note") {
		t.Errorf("%d later steps, and the first at %d", n, first)
	}
}
