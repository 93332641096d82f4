package gate

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/approval"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/grant"
	"github.com/postern/postern/internal/limits"
	"github.com/postern/postern/internal/policy"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/store"
	"github.com/postern/postern/internal/upstream"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/receipt"
)

// call is an action on its way through the gate.
type call struct {
	*Action
	g       *Gate
	session *session.Session
	outside *Outside   // nil if Postern itself runs it
	id      string     // the receipt's
	args    wire.Value // as the agent gave them

	// Set each time that the call is judged.
	view      *view
	tool      *policy.Tool
	input     policy.Input // with nothing of the session that is mutable
	verdict   policy.Verdict
	decidedAt time.Time
	unlock    grant.Grant    // the tier grant that it reads under
	grant     grant.Grant    // the tool grant that stands in for an approval
	unsaved   session.Change // applied to the session, and not yet stored

	// Set while it is held.
	request  *approval.Request
	approver *receipt.Person // once the request's proof has been checked
	shown    []string        // the destinations that the approver saw
	giveUp   time.Time
	flight   *flight

	// Set once it is admitted.
	conn      *upstream.Conn
	entry     *receipt.Entry
	argsSaved bool
	badAnswer atomic.Pointer[Refusal]
}

// begin counts the call in and finds its session. If it returns no call, the
// outcome is a refusal.
func (g *Gate) begin(ctx context.Context, a *Action) (*call, Outcome) {
	s, err := g.parts.Sessions.Get(ctx, a.Caller.Session)
	if err != nil {
		return nil, g.unrecorded(err)
	}
	c := &call{Action: a, g: g, session: s, id: receipt.NewID(g.parts.Now()), args: a.arguments()}
	if !s.Enter() {
		defer s.Release()
		return nil, c.refuse(ctx, CodeLimit, fmt.Sprintf("this session already has %d calls in flight. Wait for some to finish", limits.SessionCalls))
	}
	switch calls := g.calls.Add(1); {
	case g.draining.Load():
		defer c.end()
		return nil, c.refuse(ctx, CodeStopping, "Postern is stopping. Try again shortly")
	case calls > limits.Calls:
		defer c.end()
		return nil, c.refuse(ctx, CodeLimit, "Postern has too many calls in flight. Try again shortly")
	}
	return c, Outcome{}
}

func (c *call) end() {
	c.land(nil)
	c.g.calls.Add(-1)
	c.session.Leave()
	c.session.Release()
}

// arguments returns what the policy judges.
func (a *Action) arguments() wire.Value {
	switch {
	case a.labelled() == policy.KindResource:
		return wire.Set(nil, "uri", wire.Quote(a.Name))
	case a.Kind == Completion: // of a prompt's argument, given the others
		others := wire.Get(a.Params, "context", "arguments")
		if others.Kind() != '{' {
			others = nil
		}
		return wire.Set(others, wire.GetString(a.Params, "argument", "name"), wire.Quote(wire.GetString(a.Params, "argument", "value")))
	}
	if args := wire.Get(a.Params, "arguments"); args != nil && args.Kind() != 'n' {
		return args
	}
	return wire.Value("{}")
}

// supplied returns all that the model chose, which for a completion is more than is judged.
func (c *call) supplied() wire.Value {
	if c.Kind == Completion {
		return c.Params
	}
	return c.args
}

// params returns what to forward: the agent's own bytes, but for bound arguments.
// Whatever else could carry text past the judgement is left out of a completion,
// and out of a call that a person let run, who saw only its arguments.
func (c *call) params() wire.Value {
	params := c.Params
	if (c.Kind == Tool || c.Kind == Prompt) && !bytes.Equal(c.verdict.Args, c.args) {
		params = wire.Set(params, "arguments", c.verdict.Args)
	}
	if c.Kind == Completion {
		argument := only(wire.Get(params, "argument"), "name", "value")
		params = wire.Set(params, "argument", argument)
		if others := wire.Get(params, "context", "arguments"); others.Kind() == '{' {
			params = wire.Set(params, "context", wire.Set(nil, "arguments", wire.Delete(others, wire.GetString(argument, "name"))))
		}
	}
	if c.entry.Receipt.Approval != nil {
		params = only(params, "name", "uri", "arguments", "_meta")
		if meta := wire.Get(params, "_meta"); meta != nil {
			kept := only(meta, wire.MetaProgressToken)
			if parent := wire.GetString(meta, "traceparent"); traceParent().MatchString(parent) {
				kept = wire.Set(kept, "traceparent", wire.Quote(parent))
			}
			params = wire.Set(params, "_meta", kept)
		}
	}
	return params
}

// traceParent matches W3C's form, which has no room for text that an approver never saw.
var traceParent = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)
})

// only returns an object with just the named members of another.
func only(object wire.Value, names ...string) wire.Value {
	kept := wire.Value("{}")
	for name, value := range wire.Members(object) {
		if slices.Contains(names, name) {
			kept = wire.Set(kept, name, value)
		}
	}
	return kept
}

// labelled returns the kind of label that governs the action.
func (a *Action) labelled() policy.Kind {
	switch {
	case a.Kind == Tool:
		return policy.KindTool
	case a.Kind == Prompt, a.Kind == Completion && wire.GetString(a.Params, "ref", "type") == "ref/prompt":
		return policy.KindPrompt
	}
	return policy.KindResource
}

// logged returns the action's kind as the log has it, and its name. A URI is a
// value, so it stays out of the log.
func (a *Action) logged() (kind, name string) {
	switch a.Kind {
	case Resource:
		return "resource", wire.MethodReadResource
	case Subscription:
		return "subscription", wire.MethodSubscribe
	case Prompt:
		return "prompt", a.Name
	case Completion:
		if a.labelled() == policy.KindPrompt {
			return "prompt-completion", a.Name
		}
		return "resource-completion", wire.MethodComplete
	}
	return "", a.Name
}

// forwarded returns the arguments as they would reach the server.
func (c *call) forwarded() wire.Value {
	if c.verdict.Args != nil {
		return c.verdict.Args
	}
	return c.args
}

// clip bounds and redacts a name that the agent chose.
func (c *call) clip(name string) string {
	name = c.g.parts.Secrets.Redactor().String(name[:min(len(name), 4*limits.LoggedName)])
	return strings.ToValidUTF8(name[:min(len(name), limits.LoggedName)], "")
}

// newEntry returns the log entry for the call as last judged, without its execution.
func (c *call) newEntry() *receipt.Entry {
	kind, name := c.logged()
	server, capability, effect := c.Server, "", ""
	if c.tool != nil {
		capability, effect = c.tool.Capability, string(c.tool.Effect)
	} else {
		server, name = c.clip(server), c.clip(name)
		capability = server + "." + name
	}
	version, environment := "none", "prod"
	if c.view != nil {
		version, environment = c.view.Signed.Version, c.view.File.Environment
	}
	args := c.forwarded()
	// Doors pass on only valid JSON. The RFC has no form for a number past the
	// range of a double, so such arguments get the hash of their bytes.
	digest := receipt.ExactDigest(args)
	hash, err := receipt.ArgumentsHash(args)
	if err != nil {
		hash = digest
	}
	decision := c.verdict.Decision.String()
	e := &receipt.Entry{
		Kind: receipt.KindAction,
		Receipt: &receipt.Receipt{
			ID:    c.id,
			Actor: receipt.Actor{Type: "agent", ID: "agent:" + c.Caller.Agent + ":session/" + c.Caller.Session},
			Agent: receipt.Agent{
				Framework:        c.clip(wire.GetString(c.Client.Info, "name")),
				FrameworkVersion: c.clip(wire.GetString(c.Client.Info, "version")),
				Model:            c.clip(c.Model),
			},
			Tool:          receipt.Tool{Name: name, Capability: receipt.Capability(capability)},
			Target:        receipt.Target{System: server, Environment: environment},
			ArgumentsHash: hash,
			Policy:        receipt.PolicyRef{Name: receipt.PolicyName(c.Caller.Workspace), Version: version, Decision: decision},
		},
		Action: &receipt.Action{
			Workspace: c.Caller.Workspace, Session: c.Caller.Session, Agent: c.Caller.Agent, Peer: c.session.Peer,
			Kind: kind, Effect: effect, Decision: decision, DecidedAt: c.decidedAt,
			ArgumentsDigest: digest, Inputs: c.verdict.Inputs, Unlock: c.unlock.ID,
		},
	}
	if e.Receipt.Agent.Model != "" { // the host's word, not something that Postern saw
		e.Receipt.Provenance.Set("agent.model", receipt.Inferred)
	}
	if e.Receipt.Tool.Capability != capability {
		e.Action.Tool = capability
	}
	if c.request != nil {
		e.Action.Request = c.request.ID
	}
	for _, reason := range c.verdict.Reasons {
		e.Action.Reasons = append(e.Action.Reasons, receipt.Reason(reason))
	}
	return e
}

// row returns what is still unsaved, with the arguments if they are not yet stored.
func (c *call) row() *session.Row {
	row := c.session.Row(c.unsaved)
	if c.argsSaved {
		return row
	}
	args := session.Arguments{Values: c.forwarded(), Private: c.verdict.Private, Doubts: c.verdict.Doubts}
	if c.input.Tool == nil || c.input.Carries.StoredSecret {
		// Arguments can be exported, and a stored secret never may be.
		if c.g.carries(args.Values).StoredSecret {
			return row
		}
	}
	return row.With(c.id, args)
}

// refuse denies the call for a reason of the gate's own.
func (c *call) refuse(ctx context.Context, code, message string) Outcome {
	c.verdict = policy.Verdict{Args: c.verdict.Args, Reasons: []policy.Reason{{Code: code, Message: message}}}
	c.unlock = grant.Grant{}
	return c.deny(ctx)
}

// deny writes the receipt of a denied call, and returns its refusal.
func (c *call) deny(ctx context.Context) Outcome {
	reasons := c.verdict.Reasons
	outcome := Outcome{Refusal: &Refusal{Code: reasons[0].Code, Message: "Postern denied this call: " + explain(reasons)}}
	e := c.newEntry()
	e.Action.Unlock = ""
	return c.conclude(ctx, e, receipt.Blocked, reasons[0].Code, outcome)
}

// conclude writes the receipt of a call that was not forwarded, and ends its
// request if it has one.
func (c *call) conclude(ctx context.Context, e *receipt.Entry, status, code string, outcome Outcome) Outcome {
	e.Receipt.Execution = receipt.Execution{Status: status, ErrorCode: code, CompletedAt: c.g.parts.Now()}
	c.unsaved, c.argsSaved = session.Change{}, len(c.forwarded()) > limits.RefusedArguments
	row := c.row()
	err := c.g.parts.Ledger.Append(context.WithoutCancel(ctx), e, store.Written, func(tx *store.Tx) error {
		if c.request != nil {
			if err := c.g.parts.Requests.Withdraw(tx, c.request.ID); err != nil {
				return err
			}
		}
		return row.InsertUnlessErased(tx)
	})
	switch {
	case err == nil:
		outcome.Receipt = c.id
	case c.request == nil || !settled(err):
		return c.g.unrecorded(err)
	}
	return outcome
}

// explain words reasons for the agent.
func explain(reasons []policy.Reason) string {
	var b strings.Builder
	for i, reason := range reasons[:min(len(reasons), limits.ReasonsTold)] {
		if i > 0 {
			b.WriteByte(' ')
		}
		b.WriteString(strings.TrimSuffix(reason.Message, "."))
		if reason.Rule != "" && !strings.Contains(reason.Message, reason.Rule) {
			b.WriteString(" (" + reason.Rule + ")")
		}
		b.WriteByte('.')
	}
	return b.String()
}

// unrecorded refuses a call because the store failed. There can be no receipt.
func (g *Gate) unrecorded(err error) Outcome {
	g.outage.Do(func() { g.parts.Log.Error("refusing calls that cannot be recorded", "error", err) })
	return Outcome{Refusal: &Refusal{
		Code:    CodeUnrecorded,
		Message: "Postern did not run this call, because it cannot write its ledger. An operator can see why with `postern status`.",
	}}
}

func (c *call) server() *config.Server { return c.view.File.Servers[c.Server] }
