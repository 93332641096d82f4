package policy

import (
	"slices"
	"strconv"

	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/receipt"
)

func (c *compiler) compileApprovers() {
	c.approvers = make([]*condition, len(c.File.Approvals.Approvers))
	for i, a := range c.File.Approvals.Approvers {
		at := func(key string) []string { return []string{"approvals", "approvers", strconv.Itoa(i), key} }
		var named []*Tool
		complete := true
		for _, pattern := range a.Tools {
			tools, all := c.matching(at("tools"), pattern)
			named, complete = append(named, tools...), complete && all
		}
		if a.When == "" {
			continue
		}
		when, err := compileCondition(a.When)
		if err != nil {
			c.fail(at("when"), "%v", err)
			continue
		}
		for _, path := range when.args {
			if complete {
				c.checkArgument(at("when"), path, named)
			}
		}
		c.approvers[i] = when
	}
}

// attachApprovers gives a tool the conditional entries that name it, and returns
// the arguments that they read.
func (p *Policy) attachApprovers(t *Tool) (read []selector) {
	t.approvers = nil
	for i, when := range p.approvers {
		if when != nil && concerns(p.File.Approvals.Approvers[i], t.Capability) {
			t.approvers, read = append(t.approvers, i), append(read, when.args...)
		}
	}
	return read
}

// concerns reports whether an entry of approvals.approvers is about a capability.
func concerns(a config.Approver, capability string) bool {
	return slices.ContainsFunc(a.Tools, func(pattern string) bool { return receipt.Matches(pattern, capability) })
}

// matchApprovers returns the entries whose condition holds for a held call. One
// that cannot be evaluated holds, so that leaving an argument out gains nothing.
func (c *call) matchApprovers() (matched []int) {
	for _, i := range c.Tool.approvers {
		when := c.policy.approvers[i]
		if holds, err := when.eval(&variables{call: c}); holds || err != nil || c.bodyUnread() && when.readsBody() {
			matched = append(matched, i)
		}
	}
	return matched
}
