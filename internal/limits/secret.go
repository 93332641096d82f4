package limits

import "time"

const (
	// KeychainWait is long enough for a person to unlock a keychain, and ends
	// the wait where nobody is there to do it.
	KeychainWait = time.Minute
)
