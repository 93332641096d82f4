package policy

import (
	"errors"

	"github.com/postern/postern/receipt"
)

// A Filter picks calls by their tool and arguments, as a rule does.
type Filter struct {
	tool string
	when *condition
}

// NewFilter compiles a glob on server.tool, and a condition that may be empty.
func NewFilter(tool, when string) (Filter, error) {
	c, err := compileCondition(when)
	if err == nil && (len(c.facts)+len(c.counted) > 0 || c.heuristic) {
		err = errors.New("it can test only args")
	}
	return Filter{tool, c}, err
}

// Names reports whether the filter is about a capability.
func (f Filter) Names(capability string) bool { return receipt.Matches(f.tool, capability) }

// Reads returns the paths of the arguments that the condition mentions.
func (f Filter) Reads() (paths []string) {
	for _, path := range f.when.args {
		paths = append(paths, path.text)
	}
	return paths
}

// Holds evaluates the condition. It fails if the arguments do not settle it.
func (f Filter) Holds(args Value) (bool, error) {
	c := &call{policy: &Policy{}, Input: Input{Tool: &Tool{}}, verdict: Verdict{Args: args}}
	root, err := outline(args)
	if c.args, _ = root.(map[string]any); err != nil {
		return false, err
	}
	return f.when.eval(&variables{call: c})
}
