// Package policy decides what happens to a call.
//
// [Compile] turns a config file and the pinned tool definitions into a [Policy].
// For each call, [Policy.Lookup] finds the tool and [Policy.Decide] gives the
// [Verdict]. If the call runs, [Tool.Supplied] and [Policy.Returned] tell the
// session's origin index what went in and what came back. [Policy.Redecide]
// repeats a logged decision.
//
// The package does no I/O and is handed the time. A Policy never changes and is
// safe for concurrent use.
package policy

import (
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/internal/decide/origin"
	"github.com/postern/postern/internal/decide/route"
	"github.com/postern/postern/receipt"
)

// Pins holds what each server offered when the policy was applied.
type Pins map[string]ServerPins

// ServerPins is what one server offered.
type ServerPins struct {
	Tools        []Value  `json:"tools,omitempty"`
	Capabilities Value    `json:"capabilities,omitzero"`
	Instructions string   `json:"instructions,omitempty"`
	Unusable     []string `json:"unusable,omitempty"` // tools whose schemas cannot be read, which are not listed
	Program      Value    `json:"program,omitzero"`   // the launcher's; opaque here
}

// Policy is one workspace's compiled policy.
type Policy struct {
	File *config.File
	Pins Pins
	// Always is set by whoever compiled the policy, before it decides.
	Always Always

	servers map[string]*server
	known   origin.Known
	byTool  map[string][]*rule // rules that name one capability
	globbed []*rule            // the rest
	places  map[string]bool    // known ones
	connect *Tool
	// approvers has the condition of each entry of approvals.approvers, or nil.
	approvers []*condition

	asksCopied bool // a rule calls copied()
}

type server struct {
	*config.Server
	tools    []*Tool
	byName   map[string]*Tool
	patterns map[Kind][]*Tool // resources and prompts, most specific first
	unlisted *Tool            // the "*" label, in a policy without pins
	routes   route.Table
}

// Kind is what an action works on.
type Kind uint8

// The kinds.
const (
	KindTool Kind = iota
	KindResource
	KindPrompt
)

// Tool is a tool, resource or prompt that the policy offers.
type Tool struct {
	Kind   Kind
	Server string
	Name   string // the server's own name for it; a resource's URI
	// Capability is "server.tool", "server.resource:LABEL" or
	// "server.prompt:LABEL", where LABEL is the key in the config file.
	Capability string
	Effect     config.Effect
	Tier       config.Tier
	Label      config.Label
	Traits     Traits
	Pinned     Value // the definition as pinned; nil for resources and prompts
	Shown      Value // the same, without the bound arguments

	written   *Tool // the same by its label as written, if a confined effect holds
	connected bool  // it is another's written
	server    *server
	schema    *schema // nil if there is none to check
	label
	rules     []*rule
	approvers []int               // the entries of approvals.approvers that name it and have a condition
	spelt     map[string][]string // argument names that the policy reads, by folded name
}

// Lookup returns a tool, resource (by URI) or prompt, or nil if it is withheld.
func (p *Policy) Lookup(kind Kind, server, name string) *Tool {
	s := p.servers[server]
	if kind == KindTool && server == ConnectServer && name == ConnectName && (s == nil || s.byName[name] == nil) {
		return p.connect
	} else if s == nil {
		return nil
	}
	if kind == KindTool {
		if t := s.byName[name]; t != nil || s.unlisted == nil {
			return t
		}
		t := *s.unlisted
		t.Name, t.Capability, t.Traits = name, server+"."+name, TraitsOf(s.Server, name)
		p.confine(&t)
		p.attachRules(&t)
		return &t
	}
	i := slices.IndexFunc(s.patterns[kind], func(t *Tool) bool { return receipt.Matches(t.Name, name) })
	if i < 0 {
		return nil
	}
	found := s.patterns[kind][i]
	// Another spelling of a URI must not slip out from under a more specific label.
	if kind == KindResource && found.Name != name && (origin.Climbs(name) || looselyMatches(s.patterns[kind][:i], name)) {
		return nil
	}
	t := *found
	t.Name = name
	return &t
}

func looselyMatches(labels []*Tool, uri string) bool {
	uri = looseURI(uri)
	return slices.ContainsFunc(labels, func(t *Tool) bool {
		pattern := looseURI(t.Name)
		return receipt.Matches(pattern, uri) || receipt.Matches(pattern, uri+"/")
	})
}

// looseURI spells a URI as the most forgiving server would read it.
func looseURI(uri string) string {
	if i := strings.IndexAny(uri, "?#"); i >= 0 {
		uri = uri[:i]
	}
	if plain, err := url.PathUnescape(uri); err == nil {
		uri = plain
	}
	parts := strings.FieldsFunc(strings.ToLower(uri), func(r rune) bool { return r == '/' || r == '\\' })
	return strings.Join(parts, "/")
}

// Tools returns the tools that a server offers, in the server's own order.
func (p *Policy) Tools(server string) []*Tool {
	if s := p.servers[server]; s != nil {
		return s.tools
	}
	return nil
}
