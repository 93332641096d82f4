package gate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/base/wire"
	"github.com/postern/postern/internal/decide"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/gate/authority"
	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// Outside describes an action that Postern decides and records but does not
// run: a host's own tool, or a coding agent's built-in one.
type Outside struct {
	By     string        // who runs it: a policy.Traits.RunBy; empty for the hook
	Within time.Duration // an outcome not reported by then is unknown
	Floor  *policy.Floor // can only tighten the decision
	Dir    string        // what relative paths start from
	Spared policy.Spared

	// What the agent's side reports, for people to read. It decides nothing.
	Conversation, Prompt string

	// With, if set, runs in the commit of the intent. If it returns an error that
	// wraps ErrDeclined, nothing is recorded and the refusal has CodeDeclined.
	With func(tx *store.Tx, t Ticket) error

	NoRequest  bool   // if a person is needed, the refusal has CodePending and nobody is asked
	Key        string // a host's idempotency key, kept with a request
	MayHaveKey bool   // Report keeps the result with the action's idempotency key

	ticket Ticket
}

// ErrDeclined is how Outside.With stops a call.
var ErrDeclined = errors.New("declined")

// ErrNotAuthorized is returned by Report for an action that the caller was not
// authorised to run, or that has its receipt already.
var ErrNotAuthorized = errors.New("no such action is waiting for its outcome")

// Ticket lets an outside action run, once.
type Ticket struct {
	Receipt   string     // the id to report under
	Arguments wire.Value // what to run it with, bound arguments included
	Deadline  time.Time
	Grant     string // the grant that stood in for an approval, if one did
}

// Authorize takes an action as far as its recorded intent. Unless the outcome
// is a refusal, the caller runs the action and then calls Report.
func (g *Gate) Authorize(ctx context.Context, a *Action, outside Outside) (_ Ticket, outcome Outcome) {
	var c *call
	isAdmitted, done := false, g.enter(ctx, a)
	defer func() { done(c.summary(outcome, isAdmitted)) }()
	defer g.survive(&outcome)
	c, refused := g.begin(ctx, a)
	if c == nil {
		return Ticket{}, refused
	}
	defer c.end() // ends its flight with no outcome: a ticket is never shared
	c.outside = &outside
	if outcome, isAdmitted = c.admit(ctx); !isAdmitted {
		return Ticket{}, outcome
	}
	return outside.ticket, Outcome{Receipt: c.id}
}

// Report writes the receipt of an authorised action, marked as reported. The
// result is an MCP tool result; the outcome holds it redacted and labelled.
func (g *Gate) Report(ctx context.Context, caller *Caller, outside Outside, receiptID string, result wire.Value) (Outcome, error) {
	entry, err := g.parts.Ledger.Intent(ctx, receiptID, g.parts.Now())
	if errors.Is(err, ledger.ErrNotFound) || err == nil && (entry.Action.Session != caller.Session || entry.Action.ReportedBy != outside.runner()) {
		return Outcome{}, ErrNotAuthorized
	} else if err != nil {
		return Outcome{}, err
	}
	if err := g.parts.Ledger.Err(); err != nil {
		return Outcome{}, err
	}
	s, err := g.parts.Sessions.Get(ctx, caller.Session)
	if err != nil {
		return Outcome{}, err
	}
	defer s.Release()
	c := &call{Action: &Action{Caller: caller}, g: g, session: s, outside: &outside, id: receiptID, entry: entry, argsSaved: true}
	if c.view = g.view(caller.Workspace); c.view != nil {
		c.tool = decide.ToolOf(c.view.Policy, entry, nil)
	} else { // no policy is in force any more, and the receipt is due all the same
		c.view = &view{Version: &authority.Version{Policy: &policy.Policy{}}}
	}
	if c.tool == nil { // its text taints and vouches for nothing
		c.tool = &policy.Tool{Capability: entry.ToolName()}
	}
	if len(c.tool.Label.Keep) > 0 {
		args, _, err := g.parts.Sessions.Arguments(ctx, receiptID)
		if err != nil {
			return Outcome{}, err
		}
		c.verdict.Args = args.Values
	}
	entry.Receipt.Execution = receipt.Execution{}
	entry.Receipt.Provenance.Set("execution.status", receipt.Inferred)
	return c.deliver(ctx, wire.Reply{Result: result}), nil
}

func (o *Outside) runner() string { return cmp.Or(o.By, policy.ByHook) }
