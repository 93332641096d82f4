package receipt

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// What a deployer's key signs besides a [Policy]. It counts for nothing else.
const (
	PurposeInspect = "policy.inspect" // leave to start a file's servers and list their tools
	PurposeDeploy  = "policy.deploy"  // one request from another machine; never logged
)

func (p Person) maySign(purpose string) error {
	if p.Deployer && purpose != PurposePolicy && purpose != PurposeInspect && purpose != PurposeDeploy {
		return fmt.Errorf("%q is a deployer, whose key only applies policy", p.Name)
	} else if p.Joiner && purpose != PurposeJoin {
		return fmt.Errorf("%q is a join token, whose key only signs for new replicas", p.Name)
	}
	return nil
}

// checkDeployerEnrolment keeps a deployer's keys from ever counting as a person's.
func checkDeployerEnrolment(n *Enrolment, before Person) error {
	switch {
	case n.Deployer && (n.Operator || len(n.Roles) > 0 || n.Key.Type != KeyEd25519):
		return errors.New("a deployer has no role and no passkey, and is not an operator")
	case len(before.Keys) > 0 && before.Deployer != n.Deployer:
		return fmt.Errorf("one name cannot be both a deployer's and a person's: choose another, or remove %q first", n.Name)
	}
	return nil
}

// Reserved is the part of a policy that only an operator may change: a digest of
// each such setting, by its key in postern.yaml.
type Reserved map[string]string

// Changed returns the keys whose settings differ in next, in order.
func (r Reserved) Changed(next Reserved) []string {
	both := Reserved{}
	maps.Copy(both, r)
	maps.Copy(both, next)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(key string) bool { return r[key] == next[key] })
}

// Add reserves a setting.
func (r Reserved) Add(key string, value jsontext.Value) {
	if value = value.Clone(); value.Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false)) != nil {
		value = append(value, '?')
	}
	r[key] += hexDigest(value)
}

type members = map[string]jsontext.Value

var (
	// deployerKeys are a deployer's to change. Any key not listed, as one that a
	// later release adds, is an operator's.
	deployerKeys = []string{"environment", "rate_limits", "hosts", "run", "known", "rules", "servers"}
	// labelPrefixes has, for each key that holds labels, what comes between the
	// server's name and a label's in the name that approvers use.
	labelPrefixes = map[string]string{"tools": ".", "routes": ".", "resources": ".resource:", "prompts": ".prompt:"}
)

// ReservedIn returns what is reserved in a workspace's configuration, given as JSON:
//
//   - every key but deployerKeys, so approvals and the service-wide ones;
//   - each label and rule that could be about a tool that the approvers name;
//   - all of a server's routes, resources or prompts, if the approvers name one of them;
//   - how a server is started or reached, if it has no sandbox or the caller guards it.
//
// guarded may be nil.
func ReservedIn(config jsontext.Value, approvers []ApproverRule, guarded func(server string) bool) (Reserved, error) {
	var top members
	var parts struct {
		Rules   []jsontext.Value   `json:"rules"`
		Servers map[string]members `json:"servers"`
	}
	err := errors.Join(json.Unmarshal(config, &top), json.Unmarshal(config, &parts))
	reserved := Reserved{}
	for key, value := range top {
		if !slices.Contains(deployerKeys, key) {
			reserved.Add(key, value)
		}
	}
	named := func(tool string) bool {
		return slices.ContainsFunc(approvers, func(a ApproverRule) bool {
			return slices.ContainsFunc(a.Tools, func(pattern string) bool { return overlap(pattern, tool) })
		})
	}
	for _, text := range parts.Rules {
		var rule struct {
			Name string `json:"name"`
			Tool string `json:"tool"`
		}
		if err = errors.Join(err, json.Unmarshal(text, &rule)); named(rule.Tool) {
			reserved.Add("rules."+rule.Name, text)
		}
	}
	for name, server := range parts.Servers {
		err = errors.Join(err, reserved.addServer(name, server, named, guarded != nil && guarded(name)))
	}
	return reserved, err
}

func (r Reserved) addServer(name string, server members, named func(tool string) bool, guarded bool) error {
	var sandbox struct {
		Off bool `json:"off"`
	}
	err := json.Unmarshal(orEmptyObject(server["sandbox"]), &sandbox)
	for key, value := range server {
		at := "servers." + name + "." + key
		switch prefix, holdsLabels := labelPrefixes[key]; {
		case holdsLabels:
			var labels members
			err = errors.Join(err, json.Unmarshal(value, &labels))
			isNamed := func(tool string) bool { return named(name + prefix + tool) }
			// Only a tool has a name of its own. Any other call takes that of the pattern
			// that fits it best, so a neighbouring pattern can take it from its approvers.
			all := key != "tools" && slices.ContainsFunc(slices.Collect(maps.Keys(labels)), isNamed)
			for tool, label := range labels {
				if all || isNamed(tool) {
					r.Add(at+"."+tool, label)
				}
			}
		case key == "timeout":
		case guarded, sandbox.Off, key == "confined_to" && named(name+".*"): // which chooses between a label's effects
			r.Add(at, value)
		}
	}
	return err
}

// overlap reports whether some name matches both patterns.
func overlap(a, b string) bool {
	startA, _, wildA := strings.Cut(a, "*")
	startB, _, wildB := strings.Cut(b, "*")
	if !wildA || !wildB {
		return Matches(a, b) || Matches(b, a)
	}
	endA, endB := a[strings.LastIndexByte(a, '*')+1:], b[strings.LastIndexByte(b, '*')+1:]
	return (strings.HasPrefix(startA, startB) || strings.HasPrefix(startB, startA)) && (strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}

// reserved returns what the log shows of a version's reserved part. If the document
// cannot be read, that is all of it.
func (p *Policy) reserved() Reserved {
	var doc struct {
		Format jsontext.Value `json:"format"`
		Config jsontext.Value `json:"config"`
	}
	errDoc := json.Unmarshal(p.Document, &doc)
	reserved, err := ReservedIn(doc.Config, p.Approvers, nil)
	if reserved.Add("format", doc.Format); errDoc != nil || err != nil {
		reserved.Add("document", p.Document)
	}
	terms, _ := json.Marshal(Policy{Window: p.Window, Approvers: p.Approvers, Escalate: p.Escalate}, jsontext.AllowInvalidUTF8(true))
	reserved.Add("approvals", terms)
	return reserved
}

// checkPolicySigner lets an operator sign any version, and a deployer one that
// follows another and leaves its reserved part alone.
func (r *Roster) checkPolicySigner(e *Entry) error {
	person, err := r.check(e.Proof, PurposePolicy, e.Policy)
	prior := r.inForce[e.Policy.Workspace]
	switch {
	case err != nil, person.Operator:
		return err
	case !person.Deployer:
		return fmt.Errorf("%q is not an operator", person.Name)
	case prior == nil:
		return fmt.Errorf("%q is a deployer, and a workspace's first policy needs an operator", person.Name)
	}
	if changed := prior.reserved().Changed(e.Policy.reserved()); len(changed) > 0 {
		return fmt.Errorf("%q is a deployer, and only an operator may change %s", person.Name, strings.Join(changed, ", "))
	}
	return nil
}
