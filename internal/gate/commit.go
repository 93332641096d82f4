package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/gate/approval"
	"github.com/postern/postern/internal/gate/budget"
	"github.com/postern/postern/internal/gate/grant"
	"github.com/postern/postern/internal/gate/session"
	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/internal/tools/upstream"
	"github.com/postern/postern/receipt"
)

// commit records the intent of a call that may run.
func (c *call) commit(ctx context.Context) progress {
	if c.held != nil {
		running, leads := c.g.flights.enter(c.held.Key)
		if !leads {
			c.uncount()
			return c.awaitFlight(ctx, running)
		}
		c.flight = running
	}
	if refusal := c.connect(ctx); refusal != nil {
		return finished(*refusal)
	}
	c.entry = c.newEntry()
	c.entry.Action.Unlock = c.verdict.Unlock
	if c.approved() {
		c.entry.SetProofs(c.held.Proofs)
	} else if c.verdict.Cover.Covered() {
		c.verdict.Cover.Credit(c.entry)
	}
	err := c.recordIntent(ctx)
	if err == nil {
		return admitted
	}
	c.uncount()
	switch {
	case errors.Is(err, errOutdated), errors.Is(err, session.ErrOvertaken):
		return judgeAgain
	case errors.Is(err, budget.ErrExceeded) && c.prepared.Observing:
		c.budgetSpent = true
		return judgeAgain
	case errors.Is(err, budget.ErrExceeded):
		return finished(c.overBudget(ctx))
	case errors.Is(err, session.ErrClosed):
		return finished(c.refuse(ctx, CodeSessionEnded, "its session was closed or erased meanwhile"))
	case c.held != nil && errors.Is(err, approval.ErrSettled):
		return c.afterEvent(ctx, nil)
	case c.held != nil && errors.Is(err, ledger.ErrDuplicate): // it has run, and its row may have been put back
		return c.afterEvent(ctx, c.narrowRequest(ctx, approval.Expire))
	case ctx.Err() != nil:
		return finished(c.notRun(ctx, ctx.Err()))
	case errors.Is(err, ErrDeclined):
		return finished(Outcome{Refusal: &Refusal{Code: CodeDeclined, Message: err.Error()}})
	}
	return finished(c.g.unrecorded(err))
}

// connect reaches the call's server and checks that the tool is still the one
// that was pinned. It returns the call's refusal if not.
func (c *call) connect(ctx context.Context) (refusal *Outcome) {
	if c.outside != nil || !Relayed(c.server()) || c.asksAccess() {
		return nil
	}
	conn, err := c.g.connect(ctx, c.view, c.session, c.Server)
	if err == nil && c.Kind == Tool {
		var live *upstream.ToolSet
		if live, err = conn.Tools(ctx); err == nil && live.Digest(c.Name) != c.view.digests[c.tool] {
			c.uncount()
			return new(c.refuse(ctx, CodeChanged, "the tool's definition has changed since the policy was applied. An operator must review it with `postern apply`"))
		}
	}
	if err != nil {
		c.uncount()
		return new(c.notRun(ctx, err))
	}
	c.conn = conn
	return nil
}

// notRun ends a call that was abandoned, or whose server could not be reached,
// before its intent. A request stays open for a retry.
func (c *call) notRun(ctx context.Context, err error) Outcome {
	outcome := Outcome{Refusal: c.unavailable(ctx, err)}
	if c.held != nil {
		outcome.Refusal.Request = c.held.ID
		return outcome
	}
	status := receipt.Failure
	if c.verdict.Decision != policy.Allow {
		status = receipt.Blocked
	}
	return c.conclude(ctx, status, outcome)
}

func (c *call) unavailable(ctx context.Context, err error) *Refusal {
	if errors.Is(ctx.Err(), context.Canceled) {
		return &Refusal{Code: CodeCancelled, Message: "The call was cancelled before it ran."}
	}
	reason := c.g.parts.Secrets.Redactor().String(err.Error())
	return &Refusal{Code: CodeUnavailable, Message: fmt.Sprintf(
		"Postern did not run this call, because the server %s is unavailable: %s. An operator can see more with `postern status`.", c.Server, reason)}
}

func (g *Gate) budgets() budget.Book { return budget.Book{DB: g.parts.DB, Ledger: g.parts.Ledger} }

func (c *call) overBudget(ctx context.Context) Outcome {
	rule := "the budget of " + c.tool.Capability
	if len(c.verdict.Charges) == 1 {
		rule = c.verdict.Charges[0].Rule
	}
	return c.refuse(ctx, CodeBudget, "it would exceed "+rule+". Only time, where the budget has a period, or a change of policy lifts this")
}

// recordIntent makes durable what must be so before the call is forwarded.
func (c *call) recordIntent(ctx context.Context) error {
	parts := &c.g.parts
	if err := errors.Join(ctx.Err(), parts.Ledger.Err(), parts.InStep(ctx)); err != nil {
		return err
	}
	read, charges := c.tool.Effect == config.EffectRead, c.verdict.Charges
	if c.unsaved.Called == "" {
		charges = nil
	}
	contested := c.verdict.Counted && parts.DB.Shared()
	c.plainRead = read && !contested && c.held == nil && c.outside == nil && !c.exchanged && len(charges) == 0 && c.tool.Tier == config.TierNone && !c.session.Tightens(c.unsaved)
	if c.plainRead {
		return c.checkCurrent() // its receipt will carry all that there is to store
	}
	options := []ledger.IntentOption{ledger.Locking(budget.Locks(c.Caller.Workspace, charges)...)}
	if read && !c.approved() {
		options = append(options, ledger.Unsynced())
	}
	if c.outside != nil {
		c.entry.Action.ReportedBy = c.outside.runner()
		c.outside.ticket = Ticket{Receipt: c.id, Arguments: c.verdict.Args, Deadline: c.deadline(), Grant: c.entry.Action.Grant}
		options = append(options, ledger.Until(c.outside.ticket.Deadline))
	}
	var answered session.Change
	if c.approved() { // that also answers any denial of the same call
		answered = session.Change{Pardon: c.held.detail.Call, Waited: c.waited()}
		c.unsaved.Pardon, c.unsaved.Waited = answered.Pardon, answered.Waited
	}
	row := c.row()
	err := parts.Ledger.Intend(ctx, c.entry, func(tx *store.Tx) error { return c.spend(tx, row, charges) }, options...)
	if err == nil {
		row.Stored()
		if c.approved() {
			c.session.Apply(answered)
		}
		c.unsaved, c.argsSaved = session.Change{}, true
	}
	return err
}

// spend takes, in the intent's own commit, whatever the call uses up.
func (c *call) spend(tx *store.Tx, row *session.Row, charges []policy.Charge) error {
	parts, now, err := &c.g.parts, c.g.parts.Now(), c.checkCurrent()
	if err == nil && c.held != nil {
		err = parts.Requests.Spend(tx, c.held.Request, now)
	}
	if err == nil && c.verdict.Counted {
		err = c.session.Recheck(tx, c.unsaved, c.decidesAlike)
	}
	if err == nil {
		err = c.g.budgets().Debit(tx, c.Caller.Workspace, charges, now)
	}
	if err == nil && c.outside != nil && c.outside.With != nil {
		err = c.outside.With(tx, c.outside.ticket)
	}
	if err == nil {
		err = row.Insert(tx)
	}
	return err
}

// decidesAlike reports whether the decision is the same in the session as other
// replicas have left it. The call's own taint and tier do not count against it.
func (c *call) decidesAlike(s policy.Session) bool {
	s.Tainted, s.TierRead = c.before.Tainted, c.before.TierRead
	return c.prepared.Decide(s).Decision == c.verdict.Decision
}

// errOutdated stops a call whose policy or grant ended after it was judged.
var errOutdated = errors.New("judged under what no longer holds")

// checkCurrent returns errOutdated unless what let the call pass still holds.
// Starting its server may have taken seconds.
func (c *call) checkCurrent() error {
	ended := func(id string) bool {
		return id != "" && !slices.ContainsFunc(c.g.parts.Grants.List(), func(live grant.Grant) bool { return live.ID == id })
	}
	a := c.entry.Action
	if c.g.view(c.Caller.Workspace) != c.view || c.g.parts.Suspended(c.Caller.Agent) || ended(a.Unlock) || ended(a.Grant) || slices.ContainsFunc(a.MoreGrants, ended) {
		return errOutdated
	}
	return nil
}
