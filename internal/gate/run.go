package gate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/base/wire"
	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/internal/decide/origin"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/gate/session"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/internal/tools/upstream"
	"github.com/postern/postern/receipt"
)

// The keys that Postern adds to a result's _meta. It removes any that a server
// sends under the same prefix.
const (
	metaPrefix  = "postern/"
	MetaTrust   = metaPrefix + "trust"
	MetaTier    = metaPrefix + "tier"
	MetaReceipt = metaPrefix + "receipt"
)

// run forwards an admitted call and writes its receipt.
func (c *call) run(ctx context.Context) Outcome {
	limited, cancel := context.WithTimeout(ctx, c.deadline().Sub(c.g.parts.Now()))
	defer cancel()
	reply, err := c.forward(limited)
	if err != nil {
		return c.finish(ctx, receipt.Failure, Outcome{Refusal: c.failure(limited, err)})
	}
	return c.deliver(ctx, reply)
}

func (c *call) forward(ctx context.Context) (wire.Reply, error) {
	switch {
	case c.asksAccess():
		return c.askAccess(ctx)
	case c.tool.Traits.Memory:
		return c.remember(ctx)
	case c.Kind == Subscription:
		var refused *upstream.ReplyError
		err := c.conn.Subscribe(ctx, c.Name)
		if errors.As(err, &refused) {
			return refused.Reply, nil
		}
		return wire.Reply{Result: wire.Value("{}")}, err
	}
	request := upstream.Request{Params: c.params(), Client: c.Client}
	if c.Notify != nil {
		request.Notify = func(method string, params wire.Value) { c.relayNote(ctx, method, params) }
	}
	if c.Ask != nil {
		request.Ask = c.relayQuestions
	}
	switch c.Kind {
	case Tool:
		request.Method, request.Digest = wire.MethodCallTool, c.view.digests[c.tool]
	case Prompt:
		request.Method = wire.MethodGetPrompt
	case Resource:
		request.Method = wire.MethodReadResource
	default:
		request.Method = wire.MethodComplete
	}
	return c.conn.Call(ctx, request)
}

// failure words the end of a call that got no reply.
func (c *call) failure(ctx context.Context, err error) *Refusal {
	if refusal := c.badAnswer.Load(); refusal != nil {
		return refusal
	}
	if errors.Is(err, upstream.ErrNotSent) {
		return c.unavailable(ctx, err)
	}
	reason := c.g.parts.Secrets.Redactor().String(err.Error())
	if c.tool.Effect != config.EffectRead {
		return &Refusal{Code: receipt.OutcomeUnknown, Message: fmt.Sprintf(
			"The server %s gave no usable answer: %s. The call may or may not have taken effect, and Postern will not send it again. Check before you retry.", c.Server, reason)}
	}
	code := CodeNoAnswer
	if errors.Is(ctx.Err(), context.Canceled) {
		code = CodeCancelled
	}
	return &Refusal{Code: code, Message: fmt.Sprintf("The server %s gave no usable answer: %s. It is safe to try again.", c.Server, reason)}
}

// deliver redacts and labels a reply, lets the session learn from it, and
// writes the receipt.
func (c *call) deliver(ctx context.Context, reply wire.Reply) Outcome {
	body, code := &reply.Result, ""
	if reply.Error != nil {
		body, code = &reply.Error, CodeServerError
	} else if wire.IsTrue(wire.Get(reply.Result, "isError")) {
		code = CodeToolError
	}
	*body, _ = c.g.parts.Secrets.Redactor().JSON(*body)
	c.learn(*body, code != "")
	if reply.Result != nil && c.Kind != Subscription {
		reply.Result = c.label(reply.Result)
	}
	if code == "" {
		return c.finish(ctx, receipt.Success, Outcome{Reply: reply})
	}
	c.entry.Receipt.Execution.ErrorCode = code
	return c.finish(ctx, receipt.Failure, Outcome{Reply: reply})
}

// learn tells the session of a redacted result, and notes the fields that are kept.
func (c *call) learn(result wire.Value, failed bool) {
	c.unsaved = c.unsaved.Then(c.session.Update(func(s policy.Session) session.Change {
		now := c.g.parts.Now()
		change := session.Change{Taint: true, Records: []origin.Record{c.view.Returned(c.tool, c.id, result, failed, s, now)}}
		if s.Held && len(c.tool.Label.Vouch) > 0 { // what it vouches for has waited for nobody so far
			change.Waited = session.Between(now, now)
		}
		return change
	}))
	if len(c.tool.Label.Keep) > 0 && c.view.Signed.Version == c.entry.Receipt.Policy.Version { // or verify would expect other fields
		c.entry.Action.Kept = c.kept(result)
	}
}

// label marks a result as untrusted, whatever the server says of it.
func (c *call) label(result wire.Value) wire.Value {
	meta := wire.Get(result, "_meta")
	if meta.Kind() != '{' {
		meta = nil
	}
	meta = wire.DeleteFunc(meta, func(name string) bool { return strings.HasPrefix(strings.ToLower(name), metaPrefix) })
	meta = wire.With(meta, wire.Member{Name: MetaTrust, Value: wire.Value(`"untrusted"`)}, wire.Member{Name: MetaReceipt, Value: wire.Quote(c.id)})
	if tier := max(c.tool.Tier, c.unsaved.Tier); tier != config.TierNone {
		meta = wire.Set(meta, MetaTier, wire.Quote(tier.String()))
	}
	return wire.Set(result, "_meta", meta)
}

// finish writes the receipt of a call that was admitted. If it cannot, the
// result is withheld: no reply is ever sent without its receipt.
func (c *call) finish(ctx context.Context, status string, outcome Outcome) Outcome {
	execution := &c.entry.Receipt.Execution
	execution.Status, execution.CompletedAt = status, c.g.parts.Now()
	if outcome.Refusal != nil {
		execution.ErrorCode = outcome.Refusal.Code
	}
	row := c.row()
	with := func(tx *store.Tx) error {
		if c.outside != nil && c.outside.MayHaveKey {
			if err := c.session.KeepResult(tx, c.id, outcome.Result); err != nil {
				return err
			}
		}
		return row.InsertUnlessErased(tx)
	}
	var err error
	if c.plainRead {
		err = c.g.parts.Ledger.AppendRead(ctx, c.entry, with)
	} else {
		err = c.g.parts.Ledger.Append(ctx, c.entry, store.Written, with)
	}
	if err != nil {
		c.g.parts.Log.Error("withheld a result whose receipt could not be written", "receipt", c.id, "error", err)
		return Outcome{Refusal: &Refusal{Code: CodeUnrecorded,
			Message: "The call was forwarded, but Postern could not write its receipt and withholds the result. It may have taken effect: do not retry it before checking. An operator can see why with `postern status`."}}
	}
	row.Stored()
	if c.session.Stale() && outcome.Refusal == nil && c.outside == nil {
		outcome = Outcome{Refusal: &Refusal{Code: CodeSessionEnded, Message: "The call ran, but its session was closed or erased meanwhile, so Postern withholds the result."}}
	}
	outcome.Receipt = c.id
	return outcome
}
