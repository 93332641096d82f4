package policy

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/internal/base/wire"
	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/internal/decide/origin"
	"github.com/postern/postern/receipt"
)

// Compile builds a policy. It refuses, naming the line, a label or rule about a
// tool or argument that does not exist. A server that has no pins offers
// nothing, unless it is a host's: those tools are defined by their labels.
func Compile(f *config.File, pins Pins) (*Policy, error) { return compile(f, pins, false) }

// CompileUnpinned builds a policy from the file alone, for trying it out. Each
// label stands for a tool, and one without a schema takes any arguments.
func CompileUnpinned(f *config.File) (*Policy, error) { return compile(f, nil, true) }

// Check finds the mistakes in a file that show without asking any server.
func Check(f *config.File) error {
	_, err := CompileUnpinned(f)
	return err
}

type compiler struct {
	*Policy
	unpinned bool
	offered  map[string]*Tool // by capability
	partial  map[string]bool  // servers that may have tools not known here
	errs     []error
}

func (c *compiler) fail(path []string, format string, a ...any) {
	c.errs = append(c.errs, c.File.Errorf(path, format, a...))
}

func compile(f *config.File, pins Pins, unpinned bool) (*Policy, error) {
	p := &Policy{File: f, Pins: pins, servers: map[string]*server{}, byTool: map[string][]*rule{}, connect: newConnect()}
	c := &compiler{Policy: p, unpinned: unpinned, offered: map[string]*Tool{}, partial: map[string]bool{}}
	c.compileKnown()
	for _, name := range sortedKeys(f.Servers) {
		c.compileServer(name)
	}
	c.compileRules()
	c.compileApprovers()
	if len(c.errs) > 0 {
		return nil, errors.Join(c.errs...)
	}
	for _, t := range c.offered {
		p.confine(t)
		p.attachRules(t)
	}
	p.attachConnectRules()
	return p, nil
}

func (c *compiler) compileKnown() {
	for _, name := range sortedKeys(c.File.Known) {
		if name == config.KnownPlaces {
			c.compilePlaces()
			continue
		}
		t, err := origin.ParseType(name)
		if err != nil {
			c.fail([]string{"known", name}, "%v", err)
			continue
		}
		for i, pattern := range c.File.Known[name] {
			if err := c.known.Add(t, pattern); err != nil {
				c.fail([]string{"known", name, strconv.Itoa(i)}, "%v", err)
			}
		}
	}
}

func (c *compiler) compileServer(name string) {
	conf := c.File.Servers[name]
	pins, pinned := c.Pins[name]
	if !pinned && !c.unpinned && conf.Host == "" && conf.API == "" {
		c.partial[name] = true
		return
	}
	s := &server{Server: conf, byName: map[string]*Tool{}, patterns: map[Kind][]*Tool{}}
	c.servers[name] = s
	if conf.Host != "" || c.unpinned {
		pins.Tools = definitions(conf.Tools)
	}
	c.compileTools(name, s, pins.Tools)
	s.tools = slices.DeleteFunc(s.tools, func(t *Tool) bool { return slices.Contains(pins.Unusable, t.Name) })
	c.compileRoutes(name, s)
	c.compilePatterns(name, s, KindResource, "resource", conf.Resources)
	c.compilePatterns(name, s, KindPrompt, "prompt", conf.Prompts)
}

// definitions writes the tool definitions that labels stand for.
func definitions(labels map[string]config.Label) (list []Value) {
	for _, name := range sortedKeys(labels) {
		if name == "*" {
			continue
		}
		definition := wire.Set(nil, "name", wire.Quote(name))
		if text := labels[name].Description; text != "" {
			definition = wire.Set(definition, "description", wire.Quote(text))
		}
		if schema := labels[name].Schema; len(schema) > 0 {
			definition = wire.Set(definition, "inputSchema", schema)
		}
		list = append(list, definition)
	}
	return list
}

func (c *compiler) compileTools(name string, s *server, pinned []Value) {
	at := func(key string) []string { return []string{"servers", name, "tools", key} }
	labels := map[string]label{}
	for _, key := range sortedKeys(s.Tools) {
		labels[key] = c.compileLabel(at(key), s.Tools[key])
	}
	var names []string
	labelled := map[string][]*Tool{}
	for _, definition := range pinned {
		toolName := wire.GetString(definition, "name")
		key := toolName
		if _, own := labels[key]; !own {
			key = "*"
		}
		names = append(names, toolName)
		if _, listed := labels[key]; !listed || toolName == "" || s.byName[toolName] != nil {
			continue
		}
		t := newTool(s, KindTool, name, toolName, s.Tools[key], labels[key])
		if raw := wire.Get(definition, "inputSchema"); raw != nil || !c.unpinned {
			t.schema = newSchema(raw)
		}
		if key == "*" {
			t.label = t.fitted(t.schema)
		}
		t.Pinned, t.Shown = definition, withoutBound(definition, t.binds)
		s.tools, s.byName[toolName], c.offered[t.Capability] = append(s.tools, t), t, t
		labelled[key] = append(labelled[key], t)
	}
	for _, key := range sortedKeys(labels) {
		if key != "*" && labelled[key] == nil {
			c.fail(at(key), "server %s has no tool %q%s", name, key, config.DidYouMean(key, names))
		}
		for _, use := range labels[key].uses {
			c.checkArgument(use.at, use.path, labelled[key])
		}
	}
	if all, listed := labels["*"]; listed && c.unpinned {
		s.unlisted = newTool(s, KindTool, name, "*", s.Tools["*"], all)
	}
	c.partial[name] = c.unpinned && (s.unlisted != nil || s.Builtin != "" && len(s.Tools) == 0)
}

func (c *compiler) compilePatterns(name string, s *server, kind Kind, word string, labels map[string]config.Label) {
	for _, key := range sortedKeys(labels) {
		at := []string{"servers", name, word + "s", key}
		t := newTool(s, kind, name, key, labels[key], c.compileLabel(at, labels[key]))
		t.Capability = name + "." + word + ":" + key
		if kind == KindResource {
			t.schema = newSchema(Value(`{"properties":{"uri":{"type":"string"}}}`))
			if len(t.binds) > 0 {
				c.fail(append(at, "bind"), "a resource has no arguments to bind; use a rule on args.uri")
			}
		}
		for _, use := range t.uses {
			c.checkArgument(use.at, use.path, []*Tool{t})
		}
		s.patterns[kind], c.offered[t.Capability] = append(s.patterns[kind], t), t
	}
	specific := func(t *Tool) int { return len(t.Name) - 2*strings.Count(t.Name, "*") }
	slices.SortStableFunc(s.patterns[kind], func(a, b *Tool) int { return cmp.Compare(specific(b), specific(a)) })
}

func newTool(s *server, kind Kind, serverName, name string, conf config.Label, l label) *Tool {
	return &Tool{
		Kind: kind, Server: serverName, Name: name, Capability: serverName + "." + name,
		Effect: conf.Effect, Tier: conf.Tier, Label: conf, Traits: TraitsOf(s.Server, name), server: s, label: l,
	}
}

// withoutBound removes bound arguments from a definition, keeping all else.
func withoutBound(definition Value, binds []binding) Value {
	schema := wire.Get(definition, "inputSchema")
	if len(binds) == 0 || schema == nil {
		return definition
	}
	var names, required []string
	for _, b := range binds {
		names = append(names, b.arg)
	}
	if properties := wire.Get(schema, "properties"); properties != nil {
		schema = wire.Set(schema, "properties", wire.Delete(properties, names...))
	}
	if json.Unmarshal(wire.Get(schema, "required"), &required) == nil {
		schema = wire.Set(schema, "required", marshal(slices.DeleteFunc(required, func(s string) bool { return slices.Contains(names, s) })))
	}
	return wire.Set(definition, "inputSchema", schema)
}

// checkArgument complains if none of some tools has an argument.
func (c *compiler) checkArgument(at []string, path selector, tools []*Tool) {
	if len(tools) == 0 || slices.ContainsFunc(tools, func(t *Tool) bool { return t.schema.has(path) }) {
		return
	}
	if len(tools) > 1 {
		c.fail(at, "none of these tools has an argument %q", path.text)
		return
	}
	var names []string
	for _, leaf := range tools[0].schema.leaves() {
		names = append(names, strings.Join(leaf, "."))
	}
	c.fail(at, "%s has no argument %q%s", tools[0].Capability, path.text, config.DidYouMean(path.text, names))
}

// matching returns the tools that a pattern names, and complains if there can be
// none. complete is false if there may be more than those.
func (c *compiler) matching(at []string, pattern string) (tools []*Tool, complete bool) {
	if t := c.offered[pattern]; t != nil && !strings.Contains(pattern, "*") {
		return []*Tool{t}, true
	} else if pattern == Connect {
		return []*Tool{c.connect}, true
	}
	for capability, t := range c.offered {
		if receipt.Matches(pattern, capability) {
			tools = append(tools, t)
		}
	}
	complete = true
	serverPattern, _, _ := strings.Cut(pattern, ".")
	for name, partial := range c.partial {
		complete = complete && (!partial || !receipt.Matches(serverPattern, name))
	}
	if len(tools) == 0 && complete {
		c.fail(at, "%q matches no labelled tool%s", pattern, config.DidYouMean(pattern, sortedKeys(c.offered)))
	}
	return tools, complete
}

func sortedKeys[V any](m map[string]V) []string {
	keys := slices.AppendSeq(make([]string, 0, len(m)), maps.Keys(m))
	slices.Sort(keys)
	return keys
}
