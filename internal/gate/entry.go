package gate

import (
	"strings"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/base/wire"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/gate/session"
	"github.com/postern/postern/receipt"
)

// clip bounds and redacts a name that the agent chose.
func (c *call) clip(name string) string {
	name = c.g.parts.Secrets.Redactor().String(name[:min(len(name), 4*limits.LoggedName)])
	return strings.ToValidUTF8(name[:min(len(name), limits.LoggedName)], "")
}

// newEntry returns the log entry for the call as last judged, without its execution.
func (c *call) newEntry() *receipt.Entry {
	kind, name := c.logged()
	server, capability := c.Server, ""
	if c.tool != nil {
		capability = c.tool.Capability
	} else {
		server, name = c.clip(server), c.clip(name)
		capability = server + "." + name
	}
	environment := "prod"
	if c.view != nil {
		environment = c.view.File.Environment
	}
	digest, hash := receipt.Digests(c.forwarded())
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
			Policy:        receipt.PolicyRef{Name: receipt.PolicyName(c.Caller.Workspace), Version: receipt.NoPolicy},
		},
		Action: &receipt.Action{
			Workspace: c.Caller.Workspace, Session: c.Caller.Session, Agent: c.Caller.Agent, Peer: c.session.Peer,
			Kind: kind, ArgumentsDigest: digest, Run: c.Caller.Run,
		},
	}
	if c.outside != nil {
		e.Action.Conversation = c.outside.Conversation
	}
	if e.Receipt.Agent.Model != "" { // the host's word, not something that Postern saw
		e.Receipt.Provenance.Set("agent.model", receipt.Inferred)
	}
	if e.Receipt.Tool.Capability != capability {
		e.Action.Tool = capability
	}
	c.describeDecision(e)
	return e
}

// describeDecision puts the call's last judgement in its entry.
func (c *call) describeDecision(e *receipt.Entry) {
	a, v := e.Action, c.verdict
	a.Decision, a.Inputs, a.Approvers, a.Reasons = v.Decision.String(), v.Inputs, v.Approvers, nil
	e.Receipt.Policy.Decision, a.Would = a.Decision, v.Would
	for _, reason := range v.Reasons {
		a.Reasons = append(a.Reasons, receipt.Reason(reason))
	}
	if c.view != nil {
		e.Receipt.Policy.Version = c.view.Signed.Version
	}
	if c.prepared != nil {
		a.DecidedAt = c.prepared.Now
	}
	if c.tool != nil {
		a.Effect, a.Kept = string(c.tool.Effect), nil
		if v.Decision != policy.Deny || c.held != nil || len(c.forwarded()) <= limits.RefusedArguments { // whenever the arguments are stored
			a.Kept = c.kept(nil)
		}
	}
	if c.held != nil {
		a.Request, a.AskedIn, a.HeldUnder = c.held.ID, c.held.Entry.Action.AskedIn, ""
		if signed := c.held.Entry.Approval().PolicyVersion; signed != e.Receipt.Policy.Version {
			a.HeldUnder = signed
		}
	}
}

// kept returns the values that the tool's label keeps in the log.
func (c *call) kept(result wire.Value) wire.Value {
	kept := c.tool.Kept(c.forwarded(), result)
	if kept != nil {
		kept, _ = c.g.parts.Secrets.Redactor().JSON(kept)
	}
	return kept
}

// row returns what is still unsaved, with the arguments if they are not yet stored.
func (c *call) row() *session.Row {
	row := c.session.Row(c.unsaved)
	if c.argsSaved {
		return row
	}
	args := session.Arguments{Values: c.forwarded(), Private: c.verdict.Private, Doubts: c.verdict.Doubts}
	// Arguments can be exported, and a stored secret never may be.
	if (c.prepared == nil || c.prepared.Carries.StoredSecret) && c.g.parts.Secrets.Redactor().Inspect(args.Values).StoredSecret {
		return row
	}
	return row.With(c.id, args)
}
