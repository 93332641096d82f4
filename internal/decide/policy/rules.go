package policy

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/receipt"
)

type rule struct {
	config.Rule
	decision Decision
	*condition
}

func (c *compiler) compileRules() {
	conditions := map[string]*condition{}
	for i, conf := range c.File.Rules {
		at := func(key string) []string { return []string{"rules", strconv.Itoa(i), key} }
		r := &rule{Rule: conf, condition: conditions[conf.When]}
		var err error
		if r.decision, err = ParseDecision(string(conf.Decision)); err != nil {
			c.fail(at("decision"), "%v", err)
		}
		if r.condition == nil {
			if r.condition, err = compileCondition(conf.When); err != nil {
				c.fail(at("when"), "rule %s: %v", conf.Name, err)
				continue
			}
			conditions[conf.When] = r.condition
		}
		if r.heuristic && r.decision == Allow {
			c.fail(at("when"), "rule %s: copied() is a guess and may only tighten; use it in a rule that asks or denies", conf.Name)
		}
		if conf.Tool == Connect && c.offered[Connect] == nil && r.decision == Allow {
			c.fail(at("decision"), "rule %s: no rule opens a sandbox; list the host under run.network or the server's sandbox.network", conf.Name)
		}
		c.asksCopied = c.asksCopied || r.heuristic
		if tools, complete := c.matching(at("tool"), conf.Tool); complete {
			for _, path := range r.args {
				c.checkArgument(at("when"), path, tools)
			}
		}
		for _, capability := range r.counted {
			if strings.Contains(capability, "*") && c.offered[capability] == nil {
				c.fail(at("when"), "rule %s: session.calls takes one tool's full name, not %q", conf.Name, capability)
			}
			c.matching(at("when"), capability)
		}
		if strings.Contains(conf.Tool, "*") {
			c.globbed = append(c.globbed, r)
		} else {
			c.byTool[conf.Tool] = append(c.byTool[conf.Tool], r)
		}
	}
}

// attachRules gives a tool its rules, and notes which names the policy reads.
func (p *Policy) attachRules(t *Tool) {
	t.rules = slices.Clone(p.byTool[t.Capability])
	for _, r := range p.globbed {
		if receipt.Matches(r.Tool, t.Capability) {
			t.rules = append(t.rules, r)
		}
	}
	paths := p.attachApprovers(t)
	for _, u := range t.uses {
		paths = append(paths, u.path)
	}
	for _, r := range t.rules {
		paths = append(paths, r.args...)
	}
	for _, path := range paths {
		for _, s := range path.steps {
			if spelt := t.spelt[fold(s.name)]; s.kind == stepName && !slices.Contains(spelt, s.name) {
				note(&t.spelt, fold(s.name), append(spelt, s.name))
			}
		}
	}
}

// checkRules runs the tool's rules, and reports whether they replace the default.
// A rule that uses copied() never does: it comes on top, like a guard.
func (c *call) checkRules() (replaced bool) {
	if len(c.Tool.rules) == 0 {
		return false
	}
	vars := &variables{call: c}
	var allowRules []string
	for _, r := range c.Tool.rules {
		if r.decision == Allow {
			allowRules = append(allowRules, r.Name)
		}
		vars.copies = nil
		matched, err := r.eval(vars)
		if errors.Is(err, errUnsure) {
			c.find(r.decision, CodeRule, r.Name, "rule %s may match: the text is too long to compare, or some of what this session read is no longer kept, which lasts until %s", r.Name, c.freshStart())
			continue
		} else if err != nil {
			c.find(Deny, CodeRuleFailed, r.Name, "rule %s could not be evaluated: %s", r.Name, r.explain(err, vars))
			continue
		} else if !matched {
			continue
		}
		c.find(r.decision, CodeRule, r.Name, "rule %s %s this call", r.Name, [...]string{"denies", "escalates", "asks a person about", "allows"}[r.decision])
		replaced = replaced || !r.heuristic
		c.channelAllows = c.channelAllows || r.decision == Allow && slices.Contains(r.facts, "channel")
		c.doubtCopies(vars.copies)
	}
	if !replaced && len(allowRules) > 0 {
		c.find(Ask, CodeNoRule, allowRules[0], "no allow rule matches this call (%s)", strings.Join(allowRules, ", "))
	}
	return replaced
}

// doubtCopies shows the approver the arguments that copied() found.
func (c *call) doubtCopies(copies []string) {
	if len(copies) == 0 {
		return
	}
	slices.Sort(copies)
	walk(c.args, nil, func(at location, v any) {
		if text, ok := v.(string); ok && len(c.verdict.Doubts) < limits.Doubts {
			if _, copied := slices.BinarySearch(copies, text); copied {
				c.doubt(at.String(), "text", text)
			}
		}
	})
}

func (r *condition) eval(vars *variables) (bool, error) {
	if r.program == nil {
		return true, nil
	}
	vars.opened = 0
	out, _, err := r.program.Eval(vars)
	if vars.openedTooMuch() { // a comparison would have passed over the error
		return false, errOpened
	} else if err != nil {
		if vars.unsure && strings.Contains(err.Error(), errUnsure.Error()) {
			return false, errUnsure
		}
		return false, err
	}
	matched, ok := out.(types.Bool)
	if !ok {
		return false, errors.New("not true or false")
	}
	return bool(matched), nil
}

// explain says why a rule failed. CEL's own message may quote an argument.
func (r *condition) explain(err error, vars *variables) string {
	text := err.Error()
	for _, known := range []error{errTwoReadings, errNoHost, errInexact} {
		if strings.Contains(text, known.Error()) {
			return known.Error()
		}
	}
	if strings.Contains(text, "cost limit") {
		return "it takes too much work on arguments this large"
	}
	for _, path := range r.args {
		if name := path.steps[len(path.steps)-1].name; strings.HasSuffix(text, "no such key: "+name) {
			return "it needs argument " + path.text
		}
	}
	for _, name := range r.facts {
		if vars.call.fact(name) == nil && strings.HasSuffix(text, "no such key: "+name) {
			return "this session has no fact " + strconv.Quote(name)
		}
	}
	return "a value is missing or of the wrong type"
}
