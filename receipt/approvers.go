package receipt

import (
	"slices"
	"strings"
)

// An ApproverRule says who may approve some tools.
type ApproverRule struct {
	Tools []string `json:"tools"` // "server.tool", where * matches any run of characters
	By    []string `json:"by"`    // NAME or role:ROLE
	// When is a condition on the call. An action lists the rules for which it held.
	When string `json:"when,omitzero"`
	// Quorum is how many different people must sign. Zero means one.
	Quorum int64 `json:"quorum,omitzero"`
}

// A requirement is some people, of whom a number must sign.
type requirement struct {
	by     []string
	quorum int64
}

// requirements returns what must all be met before a held call runs.
//
// Each rule for the tool that has a quorum or a condition is a requirement of its
// own, if its condition held. With no such rule, anyone named by the tool's other
// rules will do or, if it has none, any operator. An escalation goes to those in
// Escalate instead, if it names anyone, and still needs the first kind.
func (p *Policy) requirements(tool, decision string, held []int) (all []requirement) {
	var anyOf []string
	for i, rule := range p.Approvers {
		switch {
		case !slices.ContainsFunc(rule.Tools, func(pattern string) bool { return Matches(pattern, tool) }):
		case rule.When == "" && rule.Quorum <= 1:
			anyOf = append(anyOf, rule.By...)
		case rule.When == "" || slices.Contains(held, i):
			all = append(all, requirement{rule.By, max(rule.Quorum, 1)})
		}
	}
	switch {
	case decision == Escalate && len(p.Escalate) > 0:
		return append(all, requirement{p.Escalate, 1})
	case all != nil:
		return all
	case anyOf != nil:
		return []requirement{{anyOf, 1}}
	}
	return []requirement{{[]string{"role:operator"}, 1}}
}

// MayApprove reports whether a person's signature counts toward letting a call to
// the tool "server.tool" run, given the policy's own decision on it and the rules
// whose condition held: see [Action.Approvers]. Nobody may approve a denial.
func (p *Policy) MayApprove(person Person, tool, decision string, held ...int) bool {
	return (decision == RequireApproval || decision == Escalate) &&
		slices.ContainsFunc(p.requirements(tool, decision, held), func(r requirement) bool { return slices.ContainsFunc(r.by, person.is) })
}

// Lacking returns how many more people, at least, must sign for such a call. A
// person counts once, however often they are among the signers.
func (p *Policy) Lacking(signers []Person, tool, decision string, held ...int) (lacking int64) {
	if decision != RequireApproval && decision != Escalate {
		return 1
	}
	for _, r := range p.requirements(tool, decision, held) {
		counted := map[string]bool{}
		for _, person := range signers {
			if slices.ContainsFunc(r.by, person.is) {
				counted[person.Name] = true
			}
		}
		lacking = max(lacking, r.quorum-int64(len(counted)))
	}
	return lacking
}

// Signatures returns how many people, at least, must sign for such a call.
func (p *Policy) Signatures(tool, decision string, held ...int) int64 {
	return p.Lacking(nil, tool, decision, held...)
}

// Signed reports whether a proof is a signature of subject by a key that was ever
// enrolled for its signer. Unlike [Roster.Check], it does not say that it counts.
func (r *Roster) Signed(proof *Proof, purpose string, subject any) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return proof != nil && slices.ContainsFunc(r.people[proof.Statement.Signer], func(p period[Person]) bool {
		return r.checkSigner(proof, p.value, purpose, subject) == nil
	})
}

// Matches reports whether a name fits a pattern of a policy, in which * stands for any text.
func Matches(pattern, name string) bool {
	first, rest, wild := strings.Cut(pattern, "*")
	if !wild {
		return pattern == name
	}
	name, ok := strings.CutPrefix(name, first)
	for ok {
		var part string
		if part, rest, wild = strings.Cut(rest, "*"); !wild {
			return strings.HasSuffix(name, part)
		}
		_, name, ok = strings.Cut(name, part)
	}
	return false
}
