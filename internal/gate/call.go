package gate

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/base/wire"
	"github.com/postern/postern/internal/decide"
	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/gate/session"
	"github.com/postern/postern/internal/tools/upstream"
	"github.com/postern/postern/receipt"
)

// call is an action on its way through the gate.
type call struct {
	*Action
	g       *Gate
	session *session.Session
	outside *Outside   // nil if Postern itself runs it
	id      string     // the receipt's
	args    wire.Value // as the agent gave them, or as its request has them

	exchanged bool // the wall sends it: see Admit

	judgement
	held     *heldRequest // nil unless it has a request
	giveUp   time.Time    // when it stops waiting for a person
	flight   *flight      // the run that it leads for its identical retries
	confined *confinement // set if it was ever judged by a confined effect
	// budgetSpent is set if the policy only observes, and the call turned out not to fit a budget.
	budgetSpent bool

	// Set once it is admitted.
	conn      *upstream.Conn
	entry     *receipt.Entry
	unsaved   session.Change // applied to the session, and not yet stored
	argsSaved bool
	plainRead bool // it runs with no intent
	badAnswer atomic.Pointer[Refusal]
}

// judgement is made afresh each time that a call is judged.
type judgement struct {
	view     *view
	tool     *policy.Tool
	prepared *decide.Call
	verdict  decide.Result
	before   policy.Session // the taint and tier that it was judged under
}

// begin counts the call in and finds its session. If it returns no call, the
// outcome is a refusal.
func (g *Gate) begin(ctx context.Context, a *Action) (*call, Outcome) {
	s, err := g.parts.Sessions.Get(ctx, a.Caller.Session)
	if err != nil {
		return nil, g.unrecorded(err)
	}
	c := &call{Action: a, g: g, session: s, id: receipt.NewID(g.parts.Now()), args: a.Arguments()}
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
	c.endFlight(nil)
	c.endConfined()
	c.g.calls.Add(-1)
	c.session.Leave()
	c.session.Release()
}

func (c *call) server() *config.Server { return c.view.File.Servers[c.Server] }

// tierSource names the call as the read of some tier, for the holds that follow.
func (c *call) tierSource(tier config.Tier) string {
	if tier == config.TierNone {
		return ""
	}
	return c.tool.Capability + " (receipt " + c.id + ")"
}
