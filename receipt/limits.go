package receipt

import "time"

// The verifier's bounds. They live here because this package imports nothing internal.
const (
	// MaxLine bounds one line of input. The largest line holds a 32 MiB
	// message's arguments, escaped, beside the other inputs of its decision.
	MaxLine = 128 << 20

	// MaxFailures bounds the failures that a report spells out. All are counted.
	MaxFailures = 100

	// ClockGrace is how far two times may disagree before it matters: a change
	// of policy or people takes a moment to reach calls in flight and other replicas.
	ClockGrace = 5 * time.Second

	// AppendGrace is how long after its action's end a receipt may reach the
	// log without counting as backdated.
	AppendGrace = time.Minute

	// SigningGrace is how long after its signing a policy, enrolment or removal
	// may be logged without remark. The service takes no signature that is nearly so old.
	SigningGrace = 10 * time.Minute

	// maxProvenances and maxProvenanceText bound the provenance objects that the
	// verifier remembers having parsed.
	maxProvenances, maxProvenanceText = 256, 4 << 10

	// maxCheckpoint bounds a signed checkpoint, which is some 300 bytes and may gain cosignatures.
	maxCheckpoint = 64 << 10

	// maxMessage bounds a finding's text, which may quote hostile input.
	maxMessage = 500

	// minRSABits is the smallest RSA passkey accepted, and maxRSABits keeps one
	// signature check cheap.
	minRSABits, maxRSABits = 2048, 8192
)
