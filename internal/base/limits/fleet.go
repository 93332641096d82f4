package limits

import "time"

// The bounds of a fleet.
const (
	// FleetSync is how often a replica reads what the others have changed, and
	// renews the grants that it issued.
	FleetSync = 200 * time.Millisecond
	// FleetStale is the oldest view of the fleet that a call is decided on.
	FleetStale = time.Second
	// FleetTokens is the longest that a replica goes without checking a token again.
	FleetTokens = 10 * time.Second
	// FleetWait is how long a call waits for a newer view before it is refused.
	FleetWait = 5 * time.Second
	// FleetSkew is how far replicas' clocks may differ before an approval or a
	// grant from one is of no use on another.
	FleetSkew = 5 * time.Second
	// JoinTries is how often a replica tries to join, FleetSync apart. Of those
	// that try at once, at least one succeeds.
	JoinTries = 16
	// PackagePart is how much of a shared package one row holds.
	PackagePart = 1 << 20
	// PackageBytes bounds a shared package, compressed. It is in every backup.
	PackageBytes = 1 << 30
	// GrantLease is how long other replicas honour a grant after its issuer last
	// renewed it. It leaves room for a slow commit.
	GrantLease = 2 * time.Second
)
