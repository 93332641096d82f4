package limits

import "time"

// The store.
const (
	// StoreBatch is the most writes that share one commit, so that the first
	// of them is not kept waiting by a long queue.
	StoreBatch = 128
	// StoreGather is how many writes a commit waits for at most. If it took in
	// every call in flight, nothing would be left to run beside it.
	StoreGather = 12
	// StoreCrowded is for how many commits after a shared one the next waits for company.
	StoreCrowded = 8
	// StoreLockWait is how long a write waits for another program's lock on the
	// database before it is refused.
	StoreLockWait = 2 * time.Second
	// StoreNetworkWait bounds connecting to PostgreSQL and each commit there.
	StoreNetworkWait = 10 * time.Second
	// StoreReaders is the number of connections that read at once.
	StoreReaders = 8
	// StoreReaderIdle is how long an unused reader keeps its connection and its cache.
	StoreReaderIdle = time.Minute
	// StoreStatements bounds each cache of prepared statements.
	StoreStatements = 512
	// StoreWALPages is the length, in pages of 4 KiB, at which SQLite's
	// write-ahead log is folded into the database.
	StoreWALPages = 8192
	// StoreUpkeep is the least time between two looks at SQLite's files.
	StoreUpkeep = 50 * time.Millisecond
	// StoreRowsAtOnce is the most rows in one INSERT.
	StoreRowsAtOnce = 32
	// StoreStepRows and StoreStepBytes bound one step of retention, erasure or an
	// upgrade: how long calls wait for it, and the free disk that it needs.
	StoreStepRows  = 256
	StoreStepBytes = 2 << 20
	// StoreExclusive is how long a frozen replica can keep the others from renewing a login.
	StoreExclusive = 2 * time.Minute
)

// The ledger.
const (
	// LedgerRetry is how often a ledger that cannot be written is tried again.
	LedgerRetry = 100 * time.Millisecond
	// LedgerLease is how long a replica may be silent before another turns its
	// intents into receipts. It renews the lease ten times as often.
	LedgerLease = 10 * time.Second
	// LedgerAudit is how often a replica checks that no tally was put back.
	LedgerAudit = 5 * time.Minute
	// AwaitedIntents bounds the intents kept in memory for their reports. The rest are read back.
	AwaitedIntents = 256
	// PendingTallies is how many tallies a log's head holds before they are moved
	// to their pages. Every commit writes the head, and the move writes a page each.
	PendingTallies = 64
	// TallyPage is the most tallies in one page, all of which are read to read one.
	TallyPage = 128
	// JournalUnread is how many of its own rows a replica adds to a session before
	// it reads them back, which bounds what it reads when another replica adds one.
	JournalUnread = 256
	// RetainRetry is how soon retention is tried again after a failure.
	RetainRetry = time.Minute
	// PrunedKeys is how many idempotency keys, each with a result, one step of retention deletes.
	PrunedKeys = 32
	// UpgradeSessions is how many sessions one step of an upgrade reads and rewrites.
	UpgradeSessions = 16
	// IndexedName bounds a name in the search index. Longer ones are told apart
	// when their entries are read.
	IndexedName = 512
	// SearchResults is how many entries a search returns unless told otherwise,
	// and MaxSearchResults the most it will.
	SearchResults    = 50
	MaxSearchResults = 10_000
	// TimelineSteps is how many of a session's steps make a page.
	TimelineSteps = 100
	// AnchorEvery is how often checkpoints are anchored unless policy says otherwise.
	AnchorEvery = 5 * time.Minute
	// AnchorWait bounds one request to an anchor's URL.
	AnchorWait = 3 * time.Second
	// AnchorBytes bounds a checkpoint read back from an anchor. One is about 300 bytes.
	AnchorBytes = 16 << 10
	// AnchorCopies ends the search of an anchor that answers for every name.
	AnchorCopies = 1 << 32

	// FollowBatch is how many entries of each log `receipts --follow` reads at once.
	FollowBatch = 1024
	// FollowPoll is how often it looks for more.
	FollowPoll = 250 * time.Millisecond
)

// BackupFile bounds each file that a backup carries beside the database. They
// are tokens and small records.
const BackupFile = 1 << 20
