package receipt

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"time"
)

// The AgentBoundary versions that [Verify] reads. Postern emits the second.
const (
	Version01 = "agentboundary/v0.1"
	Version02 = "agentboundary/v0.2-alpha"
)

// The words of policy.decision.
const (
	Allow           = "allow"
	RequireApproval = "require-approval"
	Escalate        = "escalate"
	Deny            = "deny"
)

// The words of execution.status.
const (
	Success = "success"
	Failure = "failure"
	Blocked = "blocked"
)

// The values of execution.error_code that have a meaning in the format.
const (
	ApprovalRefused = "approval_refused"
	ApprovalExpired = "approval_expired"
	// OutcomeUnknown marks an action that may have run. When it stands for an
	// intent found after a crash, the receipt keeps the intent's time.
	OutcomeUnknown = "outcome_unknown"
)

// Unknown fills a field that the schema requires and the emitter did not see.
const Unknown = "unknown"

// A Receipt is an AgentBoundary Action Receipt.
//
// Its schema allows no extra field, so it changes only with a new Version.
// What Postern adds goes in the [Entry] around it.
type Receipt struct {
	Version       string         `json:"version"`
	ID            string         `json:"receipt_id"`
	IssuedAt      time.Time      `json:"issued_at"`
	Actor         Actor          `json:"actor"`
	Agent         Agent          `json:"agent"`
	Tool          Tool           `json:"tool"`
	Target        Target         `json:"target"`
	ArgumentsHash string         `json:"arguments_hash"`
	Policy        PolicyRef      `json:"policy"`
	Approval      *ApprovalBlock `json:"approval"`
	Execution     Execution      `json:"execution"`
	Prior         *Prior         `json:"prior_receipt"`
	Provenance    Provenance     `json:"provenance"`
	Score         float64        `json:"completeness_score"`
	Hash          string         `json:"receipt_hash"`
}

// Actor is who started the action. Type is human, system or agent.
type Actor struct {
	Type        string `json:"type"`
	ID          string `json:"id"`
	DisplayName string `json:"display_name"`
}

// Agent is the software that made the call.
type Agent struct {
	Framework        string `json:"framework"`
	FrameworkVersion string `json:"framework_version"`
	Model            string `json:"model"`
	ModelVersion     string `json:"model_version"`
}

// Tool is what was called. See [Capability].
type Tool struct {
	Name       string `json:"name"`
	Version    string `json:"version"`
	Capability string `json:"capability"`
}

// Target is the system acted on. Environment is prod, staging or dev.
type Target struct {
	System      string `json:"system"`
	Environment string `json:"environment"`
	ResourceID  string `json:"resource_id"`
}

// PolicyRef names the policy that decided, and its decision. See [PolicyName].
type PolicyRef struct {
	Name     string `json:"name"`
	Version  string `json:"version"`
	Decision string `json:"decision"`
}

// ApprovalBlock says who let the action run. In Postern's receipts, Approver.ID
// and ApprovedAt are the Signer and Time of the signed [Statement].
type ApprovalBlock struct {
	Approver   Approver  `json:"approver"`
	ApprovedAt time.Time `json:"approved_at"`
	Context    string    `json:"context"`
}

// Approver is the person in an [ApprovalBlock].
type Approver struct {
	ID          string `json:"id"`
	DisplayName string `json:"display_name"`
	Role        string `json:"role"`
}

// Execution is how the action ended.
type Execution struct {
	Status      string    `json:"status"`
	CompletedAt time.Time `json:"completed_at"`
	ErrorCode   string    `json:"error_code"`
	ResultRef   string    `json:"result_ref"`
}

// Prior links a receipt to the one before it in the same log.
type Prior struct {
	ID   string `json:"receipt_id"`
	Hash string `json:"receipt_hash"`
}

// PolicyName returns the policy.name of a workspace's receipts.
func PolicyName(workspace string) string { return "postern." + workspace }

// Capability returns "server.tool" as AgentBoundary wants it: lower-case ASCII.
// [Action.Tool] keeps the exact name.
func Capability(tool string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case 'A' <= r && r <= 'Z':
			return r + 'a' - 'A'
		case r <= ' ' || r > '~':
			return '_'
		}
		return r
	}, tool)
}

// NewID returns a fresh receipt id, a version 7 UUID.
func NewID(now time.Time) string {
	var id [16]byte
	binary.BigEndian.PutUint64(id[:], uint64(now.UnixMilli())<<16)
	_, _ = rand.Read(id[6:]) // never fails
	id[6], id[8] = id[6]&0x0f|0x70, id[8]&0x3f|0x80
	h := hex.EncodeToString(id[:])
	return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
}

// Seal finishes a receipt that follows prior, which is nil for a log's first.
//
// It sets the version, an id if there is none, and issued_at equal to
// completed_at. A required name left empty becomes [Unknown], marked
// [Synthesized]; any other field whose provenance is not set counts as
// [Observed]. A require-approval that nobody approved becomes escalate, since
// the schema would demand an approver. Then it sets the score and the hash.
// A receipt may be sealed again.
func (r *Receipt) Seal(prior *Prior) {
	r.Version, r.Prior = Version02, prior
	r.Execution.CompletedAt = r.Execution.CompletedAt.UTC().Truncate(time.Microsecond)
	r.IssuedAt = r.Execution.CompletedAt
	if r.ID == "" {
		r.ID = NewID(r.IssuedAt)
	}
	r.Actor.Type = cmp.Or(r.Actor.Type, "agent")
	if r.Policy.Decision == RequireApproval && r.Approval == nil {
		r.Policy.Decision = Escalate
	}
	var present fieldSet
	for i := range fields {
		f, source := &fields[i], &r.Provenance.sources[i]
		if f.format == formatName && f.required && r.has(f.object) {
			if name := f.text(r); *name == "" || *name == Unknown {
				*name, *source = Unknown, Synthesized
			}
		}
		if !r.has(f.object) || !f.required && *f.text(r) == "" {
			*source = 0
			continue
		}
		present.add(i)
		*source = cmp.Or(*source, Observed)
	}
	r.Score = float64(r.Provenance.thousandths(present)) / 1000
	r.Hash = ""
	var buf [2048]byte
	r.Hash = hexDigest(r.appendJSON(buf[:0]))
}

// has reports whether the receipt holds one of its objects.
func (r *Receipt) has(object string) bool {
	switch object {
	case "approval", "approval.approver":
		return r.Approval != nil
	case "prior_receipt":
		return r.Prior != nil
	}
	return true
}

// MarshalJSON returns the receipt in its RFC 8785 form.
func (r Receipt) MarshalJSON() ([]byte, error) { return r.appendJSON(nil), nil }
