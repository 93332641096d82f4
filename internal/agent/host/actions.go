package host

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/internal/base/wire"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/gate"
	"github.com/postern/postern/internal/gate/approval"
	"github.com/postern/postern/internal/gate/session"
	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// Call is a call of a tool that runs in the host's own process.
type Call struct {
	Tool      string // SERVER.TOOL
	Arguments wire.Value
	Key       string        // an idempotency key; may be empty
	Wait      time.Duration // how long to wait for a person, up to approvals.wait
	Client    wire.Client
	Model     string
}

// Status says how far a host's call has come.
type Status string

// Only Authorized lets the host run the tool. The last four describe a call
// that was authorised before.
const (
	Authorized Status = "authorized"
	Held       Status = "held"
	Refused    Status = "refused"
	Running    Status = "running"
	Succeeded  Status = "succeeded"
	Failed     Status = "failed"
	Unknown    Status = "outcome_unknown"
)

// Action is the answer to a Call.
type Action struct {
	Status      Status
	gate.Ticket               // Receipt is set once there is an id; the rest when Authorized
	Refusal     *gate.Refusal // when Held or Refused
	Result      wire.Value    // an MCP tool result
	Relayed     bool          // Postern ran the tool, so the host has yet to see any of its result
}

func (c *Conversation) caller() *gate.Caller {
	return &gate.Caller{Workspace: c.workspace, Agent: c.name, Session: c.session.ID}
}

// Authorize decides a call. With an idempotency key that has authorised the
// same call before, it returns that call's status instead.
func (c *Conversation) Authorize(ctx context.Context, call Call) (Action, error) {
	return c.authorize(ctx, call, nil)
}

func (c *Conversation) authorize(ctx context.Context, call Call, resuming *approval.Request) (Action, error) {
	server, name, found := strings.Cut(call.Tool, ".")
	if !found {
		return Action{}, invalid("tool is written SERVER.TOOL")
	}
	_, trust, _ := c.policy() // with none, the call is refused with a receipt
	outside := gate.Outside{By: policy.ByHost(c.name), Within: trust.ReportWithin.Std(), Key: call.Key}
	a := &gate.Action{
		Caller: c.caller(), Server: server, Name: name, Params: wire.Set(nil, "arguments", call.Arguments),
		Client: call.Client, Model: call.Model, Wait: &call.Wait, Resuming: resuming,
	}
	var key session.Key
	if call.Key != "" {
		key = c.session.Key(call.Key, call.Tool, wire.Digest(a.Arguments()))
		if err := checkName("idempotency_key", call.Key); err != nil {
			return Action{}, err
		}
		if earlier, err := c.earlier(ctx, key); err != nil || earlier.Status != "" {
			return earlier, err
		}
		outside.With = func(tx *store.Tx, t gate.Ticket) error {
			err := key.Claim(tx, t.Receipt, c.parts.Now())
			if errors.Is(err, session.ErrKeyUsed) {
				err = fmt.Errorf("%w: %w", gate.ErrDeclined, err)
			}
			return err
		}
	}
	ticket, outcome := c.parts.Gate.Authorize(ctx, a, outside)
	switch {
	case outcome.Refusal == nil:
		return Action{Status: Authorized, Ticket: ticket}, nil
	case call.Key != "": // an identical call may have been authorised meanwhile
		if earlier, err := c.earlier(ctx, key); err != nil || earlier.Status != "" {
			return earlier, err
		}
	}
	return notRun(outcome), nil
}

func notRun(outcome gate.Outcome) Action {
	action := Action{Status: Refused, Ticket: gate.Ticket{Receipt: outcome.Receipt}, Refusal: outcome.Refusal}
	if outcome.Refusal.Code == gate.CodePending {
		action.Status = Held
	}
	return action
}

// earlier returns the status of the call that a key has authorised, if any.
func (c *Conversation) earlier(ctx context.Context, key session.Key) (Action, error) {
	receiptID, _, err := key.Earlier(ctx)
	if err != nil || receiptID == "" {
		return Action{}, err
	}
	action, err := c.status(ctx, receiptID)
	if err == nil && action.Status != Running { // the result is stored with the receipt
		_, action.Result, err = key.Earlier(ctx)
	}
	return action, err
}

func (c *Conversation) status(ctx context.Context, receiptID string) (Action, error) {
	action := Action{Status: Failed, Ticket: gate.Ticket{Receipt: receiptID}}
	entry, err := c.parts.Ledger.Get(ctx, receiptID)
	switch {
	case errors.Is(err, ledger.ErrNotFound):
		action.Status, err = Running, nil
	case err != nil:
	case entry.Receipt.Execution.Status == receipt.Success:
		action.Status = Succeeded
	case entry.Receipt.Execution.Status == receipt.Blocked:
		action.Status = Refused
	case entry.Receipt.Execution.ErrorCode == receipt.OutcomeUnknown:
		action.Status = Unknown
	}
	return action, err
}

// Report records how an authorised call ended. The result is an MCP tool result.
func (c *Conversation) Report(ctx context.Context, receiptID string, result wire.Value) (Action, error) {
	outcome, err := c.parts.Gate.Report(ctx, c.caller(), gate.Outside{By: policy.ByHost(c.name), MayHaveKey: true}, receiptID, result)
	if err == nil && outcome.Refusal != nil {
		err = errors.New(outcome.Refusal.Message)
	}
	action := Action{Status: Succeeded, Ticket: gate.Ticket{Receipt: receiptID}, Result: outcome.Result}
	if wire.IsTrue(wire.Get(result, "isError")) {
		action.Status = Failed
	}
	return action, err
}

// clientNamed describes a client of which only the name and version are known.
func clientNamed(name, version string) wire.Client {
	return wire.Client{Info: wire.Set(wire.Set(nil, "name", wire.Quote(name)), "version", wire.Quote(version))}
}
