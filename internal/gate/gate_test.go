package gate_test

import (
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/agent/host"
	"github.com/postern/postern/internal/gate"
	"github.com/postern/postern/internal/gate/approval"
	"github.com/postern/postern/internal/gate/credential"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
	"github.com/postern/postern/test/rig"
	"github.com/postern/postern/test/world"
)

func TestMain(m *testing.M) { world.Main(m) }

const payments = "approvals: {wait: 0s}\nservers: {desk: {url: '%s', timeout: 30s, tools: {pay: {effect: destroy}}}}\n"

func TestAnApprovalTooNearItsEndAsksAgain(t *testing.T) {
	w := world.New(t, time.Now(), payments, "pay")
	token := w.NewToken(credential.Agent, "bot")
	w.Approves(w.Expect(gate.CodePending, token, "pay", `{}`))
	w.Advance(14 * time.Minute)
	w.Expect("", token, "pay", `{}`)

	id := w.Expect(gate.CodePending, token, "pay", `{}`)
	w.Approves(id)
	w.Advance(14*time.Minute + 57*time.Second)
	if w.Expect(gate.CodePending, token, "pay", `{}`) == id || len(w.Server.Take()) != 1 {
		t.Fatal("the payment started with no time to finish")
	}
	r, err := w.Request(t.Context(), id)
	w.OK(err)
	if e, err := w.Ledger.Get(t.Context(), r.Receipt); err != nil || e.Receipt.Execution.ErrorCode != receipt.ApprovalExpired || e.Proof == nil {
		t.Errorf("its receipt is %+v, %v", e, err)
	}
}

func exec(w *world.World, query string, args ...any) {
	w.OK(w.DB.Write(w.T.Context(), store.Written, func(tx *store.Tx) error {
		_, err := tx.Exec(query, args...)
		return err
	}))
}

func TestARowPutBackUndoesNoLock(t *testing.T) {
	w := world.New(t, time.Now(), payments, "pay")
	token := w.NewToken(credential.Agent, "bot")
	id := w.Expect(gate.CodePending, token, "pay", `{}`)
	w.Approves(id)
	var proof string
	w.OK(w.DB.QueryRow(t.Context(), `SELECT proof FROM requests`).Scan(&proof))
	_, err := w.Lock(t.Context())
	w.OK(err)
	w.Restart()
	exec(w, `UPDATE requests SET state = $1, proof = $2`, string(approval.Approved), proof)
	w.Expect(gate.CodePending, token, "pay", `{}`)
}

func TestADeletedRowUndoesNoDenial(t *testing.T) {
	w := world.New(t, time.Now(), payments, "pay")
	token := w.NewToken(credential.Agent, "bot")
	w.OK(w.Deny(t.Context(), w.Expect(gate.CodePending, token, "pay", `{"n":1}`)))
	exec(w, `DELETE FROM requests`)
	w.Applies(payments + "rules: [{name: all, tool: desk.pay, decision: allow}]\n")
	w.Restart()
	w.Expect("", token, "pay", `{"n":2}`)
	w.Approves(w.Expect(gate.CodePending, token, "pay", `{"n":1}`))
	w.Expect("", token, "pay", `{"n":1}`)
	w.Expect("", token, "pay", `{"n":1}`) // the denial has been answered
}

func TestARetryNeverTakesAnotherCallsApproval(t *testing.T) {
	w := world.New(t, time.Now(), payments, "pay")
	token := w.NewToken(credential.Agent, "bot")
	own, other := w.Expect(gate.CodePending, token, "pay", `{"n":1}`), w.Expect(gate.CodePending, token, "pay", `{"n":2}`)
	w.Approves(other)
	stored, err := w.Requests.Get(t.Context(), own)
	w.OK(err)
	exec(w, `DELETE FROM requests WHERE id = $1`, own)
	exec(w, `UPDATE requests SET action = $1`, stored.Key)
	w.Expect(gate.CodePending, token, "pay", `{"n":1}`)
	if ran := w.Server.Take(); len(ran) != 0 {
		t.Errorf("the server ran %s", ran)
	}
}

func TestObservingEndsByItself(t *testing.T) {
	w := world.New(t, time.Date(2027, 1, 31, 23, 59, 0, 0, time.UTC), payments+"observe_until: 2027-02-01\n", "pay")
	token := w.NewToken(credential.Agent, "bot")
	w.Expect("", token, "pay", `{}`)
	w.Advance(time.Minute)
	w.Expect(gate.CodePending, token, "pay", `{}`)
	if report := verify(w); report.Level != 4 {
		t.Errorf("%+v", report)
	}
}

// withCustomer returns the office, and the token of a session that its host has opened.
func withCustomer(t *testing.T) (*world.World, string) {
	w := world.New(t, time.Now(), strings.Replace(office, "{app: {}}", "{app: {attest_peers: true}}", 1), "look", "mail", "only", "save", "pay")
	app, err := w.Hosts.Authenticate(t.Context(), w.NewToken(credential.Host, "app"))
	w.OK(err)
	customer, err := app.Open(t.Context(), host.Opening{Peer: "ana"})
	w.OK(err)
	return w, customer.Token
}

func TestWaitingForAPersonDoesNotAgeAVouchedAddress(t *testing.T) {
	w, customer := withCustomer(t)
	w.Server.Answer(func(rig.Ran) string { return `{"email":"ana@example.net"}` })
	w.Expect("", customer, "look", `{}`)
	w.Server.Answer(func(rig.Ran) string { return "done" })
	held := w.Do(customer, "pay", `{"n":20}`).Refusal
	if strings.Contains(strings.ToLower(held.Message), "postern") {
		t.Errorf("a customer's model is told: %s", held.Message)
	}
	second := w.Expect(gate.CodePending, customer, "pay", `{"n":21}`)
	w.Advance(3 * time.Hour)
	w.Approves(held.Request)
	w.OK(w.Deny(t.Context(), second))
	w.Expect("", customer, "pay", `{"n":20}`)
	w.Expect(receipt.ApprovalRefused, customer, "pay", `{"n":21}`)
	w.Restart()
	w.Expect("", customer, "mail", `{"to":"ana@example.net"}`)
	w.Advance(61 * time.Minute) // the two waits overlapped, and count once
	w.Expect(gate.CodePending, customer, "mail", `{"to":"ana@example.net"}`)
}

func TestAnAddressVouchedDuringAWaitGainsOnlyTheRestOfIt(t *testing.T) {
	w, customer := withCustomer(t)
	held := w.Expect(gate.CodePending, customer, "pay", `{"n":20}`)
	w.Advance(20 * time.Hour)
	w.Server.Answer(func(rig.Ran) string { return `{"email":"ana@example.net"}` })
	w.Expect("", customer, "look", `{}`)
	w.Advance(2 * time.Hour)
	w.Approves(held)
	w.Expect("", customer, "pay", `{"n":20}`)
	w.Restart()
	w.Expect("", customer, "mail", `{"to":"ana@example.net"}`)
	w.Advance(61 * time.Minute)
	w.Expect(gate.CodePending, customer, "mail", `{"to":"ana@example.net"}`)
}
