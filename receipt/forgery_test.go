package receipt_test

import (
	"testing"
	"time"

	"github.com/postern/postern/receipt"
)

// The forger holds the log's key, so every hash, checkpoint and the export's own
// signature are right. Only a person's key is out of reach.
var forgeries = []struct {
	name  string
	want  receipt.Code
	forge func(w *world)
}{
	{"approval with no signature", receipt.ApprovalForged, func(w *world) {
		e := w.approved(w.lead)
		e.Proof = nil
		w.ran(e)
	}},
	{"approval by a key that nobody enrolled", receipt.ApprovalForged, func(w *world) { w.ran(w.approved(newPerson("lead"))) }},
	{"approval under the approver's key id", receipt.ApprovalForged, func(w *world) {
		w.ran(w.approved(&person{"lead", w.lead.key, newPerson("").private}))
	}},
	{"approval by one person in another's name", receipt.ApprovalForged, func(w *world) {
		w.ran(w.approved(&person{"lead", w.intern.key, w.intern.private}))
	}},
	{"approver renamed in the receipt", receipt.ApprovalForged, func(w *world) {
		e := w.approved(w.lead)
		e.Receipt.Approval.Approver.ID = "operator"
		w.ran(e)
	}},
	{"approval redated in the receipt", receipt.ApprovalForged, func(w *world) {
		e := w.approved(w.lead)
		e.Receipt.Approval.ApprovedAt = w.now.Add(-time.Second)
		w.ran(e)
	}},
	{"approval from another installation", receipt.ApprovalForged, func(w *world) {
		w.ran(newWorld(w.T).approved(w.lead))
	}},
	{"approval signed for another purpose", receipt.ApprovalForged, func(w *world) {
		e := w.action(receipt.RequireApproval)
		w.ran(withApproval(e, w.sign(w.lead, "deny", e.Approval())))
	}},
	{"approval of other arguments", receipt.ApprovalForged, func(w *world) {
		e := w.approved(w.lead)
		e.Action.ArgumentsDigest = receipt.ExactDigest([]byte(`{"amount":1}`))
		w.append(e)
	}},
	{"approval for another session", receipt.ApprovalForged, func(w *world) {
		e := w.approved(w.lead)
		e.Action.Session = "s2"
		w.ran(e)
	}},
	{"arguments that differ only beyond a double's precision", receipt.ArgumentsHashMismatch, func(w *world) {
		w.appendWith(w.approved(w.lead), []byte("{\"amount\": 9007199254740992,\n \"to\": \"é\"}"))
	}},
	{"approval used twice", receipt.ApprovalReplay, func(w *world) {
		again := w.approved(w.lead)
		w.ran(withApproval(again, w.ran(w.approved(w.lead)).Proof))
	}},
	{"approval used on two replicas", receipt.ApprovalReplay, func(w *world) {
		proof := w.ran(w.approved(w.lead)).Proof
		w.join(w.operator)
		w.ran(withApproval(w.approved(w.lead), proof))
	}},
	{"approval by someone whom policy does not name", receipt.UnauthorizedApprover, func(w *world) { w.ran(w.approved(w.intern)) }},
	{"approval by someone removed", receipt.UnauthorizedApprover, func(w *world) {
		w.append(w.removal(w.operator, "lead", ""))
		w.wait(time.Minute)
		w.ran(w.approved(w.lead))
	}},
	{"approval before the role was given", receipt.UnauthorizedApprover, func(w *world) {
		w.ran(w.approved(w.intern))
		w.wait(time.Minute)
		w.join(w.operator) // so that the verifier learns of the role first
		w.append(w.enrolment(w.operator, receipt.Enrolment{Name: "intern", Roles: []string{"finance"}, Key: w.intern.key}))
	}},
	{"stale approval", receipt.StaleApproval, func(w *world) {
		e := w.approved(w.lead)
		w.wait(16 * time.Minute)
		e.Receipt.Execution.CompletedAt = w.now
		w.ran(e)
	}},
	{"approval after the action", receipt.ApprovalAfterCompletion, func(w *world) {
		e := w.approved(w.lead)
		e.Receipt.Execution.CompletedAt = w.now.Add(-time.Second)
		w.ran(e)
	}},
	{"held action that ran unapproved", receipt.EscalateExecuted, func(w *world) { w.ran(w.action(receipt.RequireApproval)) }},
	{"denied action that ran", receipt.DenyExecuted, func(w *world) { w.ran(w.action(receipt.Deny)) }},
	{"receipt that hides the decision", receipt.EntryInconsistent, func(w *world) {
		e := w.action(receipt.Deny)
		e.Receipt.Policy.Decision = receipt.Allow
		w.ran(e)
	}},
	{"receipt that names another tool", receipt.EntryInconsistent, func(w *world) {
		e := w.approved(w.lead)
		e.Action.Tool, e.Receipt.Tool.Capability = "shop.refund", "shop.delete"
		w.ran(e)
	}},
	{"decision that the policy does not give", receipt.DecisionMismatch, func(w *world) {
		e := w.action(receipt.Deny)
		e.Receipt.Policy.Decision, e.Action.Decision = receipt.Allow, receipt.Allow
		w.ran(e)
	}},
	{"policy version that never was", receipt.PolicyDowngrade, func(w *world) {
		w.version = "7"
		w.ran(w.action(receipt.Allow))
	}},
	{"action allowed by no policy", receipt.PolicyDowngrade, func(w *world) {
		w.version = receipt.NoPolicy
		w.ran(w.action(receipt.Allow))
	}},
	{"policy version since replaced", receipt.PolicyDowngrade, func(w *world) {
		w.append(w.policy(w.operator))
		w.wait(time.Minute)
		w.version = "1"
		w.ran(w.action(receipt.Allow))
	}},
	{"policy edited after signing", receipt.ControlInvalid, func(w *world) {
		e := w.policy(w.operator)
		e.Policy.Document = []byte(`{"max": 9007199254740992, "note": "café <&>"}`)
		w.append(e)
	}},
	{"forger enrols a key", receipt.ControlInvalid, func(w *world) {
		forger := newPerson("forger")
		w.append(w.enrolment(forger, receipt.Enrolment{Name: "forger", Operator: true, Key: forger.key}))
	}},
	{"event edited after signing", receipt.ControlInvalid, func(w *world) {
		e, err := receipt.NewEvent("reset", "s2", w.sign(w.operator, "reset", "s1"))
		must(w.T, err)
		w.append(e)
	}},
	{"receipt id used twice", receipt.ReceiptIDReplay, func(w *world) {
		e := w.action(receipt.Allow)
		e.Receipt.ID = w.ran(w.action(receipt.Allow)).Receipt.ID
		w.ran(e)
	}},
	{"receipt that skips its predecessor", receipt.BrokenChain, func(w *world) {
		w.ran(w.action(receipt.Allow))
		w.log.Prior = nil
		w.ran(w.action(receipt.Allow))
	}},
	{"entry older than the one before", receipt.Backdated, func(w *world) {
		w.wait(-2 * time.Second)
		w.ran(w.action(receipt.Allow))
	}},
	{"grant that nobody signed", receipt.GrantInvalid, func(w *world) {
		e := w.grant(w.lead)()
		e.Action.Grant = "unsigned"
		event, err := receipt.NewEvent(receipt.PurposeGrant, receipt.Grant{ID: "unsigned", Session: "s1", Tool: "shop.refund", Until: w.now.Add(time.Hour)}, nil)
		must(w.T, err)
		w.append(event)
		w.ran(e)
	}},
	{"grant by someone whom policy does not name", receipt.UnauthorizedApprover, func(w *world) { w.ran(w.grant(w.intern)()) }},
	{"grant past its end", receipt.GrantInvalid, func(w *world) {
		granted := w.grant(w.lead)
		w.wait(61 * time.Minute)
		w.ran(granted())
	}},
	{"grant for another session", receipt.GrantInvalid, func(w *world) {
		e := w.grant(w.lead)()
		e.Action.Session = "s2"
		w.ran(e)
	}},
	{"grant for another destination", receipt.GrantInvalid, func(w *world) {
		e := w.grant(w.lead)()
		e.Action.Destinations = append(e.Action.Destinations, receipt.DestinationDigest("elsewhere"))
		w.ran(e)
	}},
	{"tool grant passed off as an unlock", receipt.GrantInvalid, func(w *world) {
		e := w.action(receipt.Allow)
		e.Action.Unlock = w.grant(w.lead)().Action.Grant
		w.ran(e)
	}},
}

func TestForgerWithTheLogsKey(t *testing.T) {
	for _, f := range forgeries {
		t.Run(f.name, func(t *testing.T) {
			w := newWorld(t)
			f.forge(w)
			wantFailures(t, verify(t, w.export(receipt.Export{}), w.options()), f.want)
		})
	}
}

func TestHonestOdditiesVerify(t *testing.T) {
	w := newWorld(t)

	// The policy changes and the approver leaves while their call runs.
	long := w.approved(w.lead)
	w.append(w.policy(w.operator))
	w.append(w.removal(w.operator, "lead", ""))
	w.wait(10 * time.Minute)
	long.Receipt.Execution.CompletedAt = w.now
	w.ran(long)

	// The service dies during an approved call, and restarts a day later.
	w.append(w.enrolment(w.operator, receipt.Enrolment{Name: "intern", Roles: []string{"finance"}, Key: w.intern.key}))
	lost := w.approved(w.intern)
	w.wait(24 * time.Hour)
	lost.Receipt.Execution = receipt.Execution{Status: receipt.Failure, ErrorCode: receipt.OutcomeUnknown, CompletedAt: w.now}
	w.ran(lost)

	// A call in a workspace with no policy, to a tool with a hostile name.
	w.version = receipt.NoPolicy
	refused := w.action(receipt.Deny)
	refused.Action.Tool, refused.Action.Inputs = "Shop.\xff\"\n\u2028", nil
	refused.Receipt.Tool = receipt.Tool{Capability: receipt.Capability(refused.Action.Tool)}
	refused.Receipt.Execution.Status = receipt.Blocked
	w.ran(refused)

	report := verify(t, w.export(receipt.Export{}), w.options())
	if wantFailures(t, report); report.Skipped[0].Code != receipt.SkippedLateReceipt || report.Skipped[0].Count != 2 {
		t.Errorf("the times of the long and the lost call were taken on trust in silence: %+v", report)
	}
}
