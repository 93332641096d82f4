package receipt

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// A format is what the schema demands of a string.
type format uint8

const (
	formatText format = iota
	formatName        // not empty
	formatUUID
	formatHash
	formatTime
	formatWord // one of the field's words
)

// A field is one of the receipt's claims: a string that provenance can speak of.
type field struct {
	path     string
	object   string // the path of the object that holds it
	required bool   // whenever that object is present
	format   format
	words    []string
	text     func(*Receipt) *string
	time     func(*Receipt) *time.Time // in place of text, for formatTime
}

const fieldCount = 30

// fields is the AgentBoundary schema's leaves, sorted by path.
var fields = [fieldCount]field{
	{path: "actor.display_name", object: "actor", text: func(r *Receipt) *string { return &r.Actor.DisplayName }},
	{path: "actor.id", object: "actor", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Actor.ID }},
	{path: "actor.type", object: "actor", required: true, format: formatWord, words: []string{"human", "system", "agent"}, text: func(r *Receipt) *string { return &r.Actor.Type }},
	{path: "agent.framework", object: "agent", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Agent.Framework }},
	{path: "agent.framework_version", object: "agent", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Agent.FrameworkVersion }},
	{path: "agent.model", object: "agent", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Agent.Model }},
	{path: "agent.model_version", object: "agent", text: func(r *Receipt) *string { return &r.Agent.ModelVersion }},
	{path: "approval.approved_at", object: "approval", required: true, format: formatTime, time: func(r *Receipt) *time.Time { return &r.Approval.ApprovedAt }},
	{path: "approval.approver.display_name", object: "approval.approver", text: func(r *Receipt) *string { return &r.Approval.Approver.DisplayName }},
	{path: "approval.approver.id", object: "approval.approver", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Approval.Approver.ID }},
	{path: "approval.approver.role", object: "approval.approver", text: func(r *Receipt) *string { return &r.Approval.Approver.Role }},
	{path: "approval.context", object: "approval", text: func(r *Receipt) *string { return &r.Approval.Context }},
	{path: "arguments_hash", required: true, format: formatHash, text: func(r *Receipt) *string { return &r.ArgumentsHash }},
	{path: "execution.completed_at", object: "execution", required: true, format: formatTime, time: func(r *Receipt) *time.Time { return &r.Execution.CompletedAt }},
	{path: "execution.error_code", object: "execution", text: func(r *Receipt) *string { return &r.Execution.ErrorCode }},
	{path: "execution.result_ref", object: "execution", text: func(r *Receipt) *string { return &r.Execution.ResultRef }},
	{path: "execution.status", object: "execution", required: true, format: formatWord, words: []string{Success, Failure, Blocked}, text: func(r *Receipt) *string { return &r.Execution.Status }},
	{path: "issued_at", required: true, format: formatTime, time: func(r *Receipt) *time.Time { return &r.IssuedAt }},
	{path: "policy.decision", object: "policy", required: true, format: formatWord, words: []string{Allow, Deny, Escalate, RequireApproval}, text: func(r *Receipt) *string { return &r.Policy.Decision }},
	{path: "policy.name", object: "policy", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Policy.Name }},
	{path: "policy.version", object: "policy", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Policy.Version }},
	{path: "prior_receipt.receipt_hash", object: "prior_receipt", required: true, format: formatHash, text: func(r *Receipt) *string { return &r.Prior.Hash }},
	{path: "prior_receipt.receipt_id", object: "prior_receipt", required: true, format: formatUUID, text: func(r *Receipt) *string { return &r.Prior.ID }},
	{path: "receipt_id", required: true, format: formatUUID, text: func(r *Receipt) *string { return &r.ID }},
	{path: "target.environment", object: "target", required: true, format: formatWord, words: []string{"prod", "staging", "dev"}, text: func(r *Receipt) *string { return &r.Target.Environment }},
	{path: "target.resource_id", object: "target", text: func(r *Receipt) *string { return &r.Target.ResourceID }},
	{path: "target.system", object: "target", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Target.System }},
	{path: "tool.capability", object: "tool", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Tool.Capability }},
	{path: "tool.name", object: "tool", required: true, format: formatName, text: func(r *Receipt) *string { return &r.Tool.Name }},
	{path: "tool.version", object: "tool", text: func(r *Receipt) *string { return &r.Tool.Version }},
}

func fieldIndex(path string) (int, bool) {
	low, high := 0, fieldCount
	for low < high {
		mid := (low + high) / 2
		switch order := strings.Compare(fields[mid].path, path); {
		case order == 0:
			return mid, true
		case order < 0:
			low = mid + 1
		default:
			high = mid
		}
	}
	return 0, false
}

// A fieldSet holds indexes into fields.
type fieldSet uint32

func (s *fieldSet) add(i int)     { *s |= 1 << i }
func (s fieldSet) has(i int) bool { return s&(1<<i) != 0 }

// A Source says how the emitter came by a field. The zero Source says nothing.
type Source uint8

// The sources, from least to most certain.
const (
	Synthesized Source = iota + 1 // filled in; the emitter did not see it
	Inferred                      // derived from what the emitter saw
	Observed                      // seen directly
)

var sourceWords = []string{Synthesized: "synthesized", Inferred: "inferred", Observed: "observed"}

// Provenance gives the [Source] of each of a receipt's fields.
type Provenance struct{ sources [fieldCount]Source }

// Set records the source of the field at a dotted path, such as "agent.model".
// It panics if the specification has no such path.
func (p *Provenance) Set(path string, source Source) {
	i, ok := fieldIndex(path)
	if !ok {
		panic("receipt: no provenance path " + path)
	}
	p.sources[i] = source
}

// Of returns the source of the field at a dotted path.
func (p Provenance) Of(path string) Source {
	if i, ok := fieldIndex(path); ok {
		return p.sources[i]
	}
	return 0
}

// UnmarshalJSON reads a receipt's provenance object.
func (p *Provenance) UnmarshalJSON(text []byte) error {
	var words map[string]string
	if err := json.Unmarshal(text, &words); err != nil {
		return err
	}
	for path, word := range words {
		i, known := fieldIndex(path)
		source := slices.Index(sourceWords, word)
		if !known || source <= 0 {
			return fmt.Errorf("%q cannot be %q", path, word)
		}
		p.sources[i] = Source(source)
	}
	return nil
}

// thousandths is the completeness score of v0.2-alpha, section 4, times 1000.
func (p *Provenance) thousandths(present fieldSet) int {
	sum, total := 0, 0
	for i, source := range p.sources {
		if present.has(i) {
			sum += int(max(source, Synthesized) - Synthesized)
			total++
		}
	}
	return sum * 1000 / (2 * total)
}
