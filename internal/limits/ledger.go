package limits

import "time"

// The store.
const (
	// StoreBatch is the most writes that share one commit, so that the first
	// of them is not kept waiting by a long queue.
	StoreBatch = 128
	// StoreLockWait is how long a write waits for another program's lock on the
	// database before it is refused.
	StoreLockWait = 2 * time.Second
	// StoreNetworkWait bounds connecting to PostgreSQL and each commit there.
	StoreNetworkWait = 10 * time.Second
	// StoreReaders is the number of connections that read at once.
	StoreReaders = 8
	// StoreStatements bounds each cache of prepared statements.
	StoreStatements = 512
	// StoreWALPages is the length, in pages of 4 KiB, at which SQLite's
	// write-ahead log is folded into the database.
	StoreWALPages = 4096
	// StoreUpkeep is the least time between two looks at SQLite's files.
	StoreUpkeep = 50 * time.Millisecond
)
