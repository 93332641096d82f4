// Package ledger keeps the log: a Merkle tree of receipts and control entries,
// with signed checkpoints. The gate calls Intend before it forwards a call and
// Append before it replies; Search, Get and Export read the log back.
//
// What holds after a crash at each step of a call:
//
//  1. Before Intend returns, the call has not been forwarded. Its intent may or
//     may not be there; if it is, step 2 applies to a call that never ran.
//  2. Once Intend returns, the intent survives kill -9 and loss of power. The
//     next Open turns it into a receipt that says failure, outcome_unknown.
//     Nothing here runs a call, and its id is never accepted again.
//  3. Append writes the receipt and deletes the intent in one commit, so a crash
//     leaves one or the other, never both or neither.
//  4. Once Append returns, the receipt survives kill -9, and the reply may be
//     sent. A loss of power can still take a Written receipt back to step 2, or,
//     for a read, which has no intent, lose it. No checkpoint covers it by then:
//     only what is on disk is ever signed.
//  5. If Append fails after the call ran, no reply is sent. The receipt waits in
//     memory and is tried again, and Err refuses new calls until it is written.
//     A crash meanwhile is step 2.
//
// The database is not trusted. A log's head is sealed under the master key and
// advanced only from the bytes being appended, so an entry that is edited or cut
// behind the service's back is never signed: it fails when it is read. What a
// sealed head cannot show is that the whole database was put back to an earlier
// copy. Anchors do. A Tally extends the head's protection to the gate's own rows.
//
// In a fleet each replica appends to its own log, and reads them all.
package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/internal/record/secret"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

var (
	// ErrDuplicate is returned for a receipt id that has been used.
	ErrDuplicate = errors.New("this action is recorded already")
	// ErrNotFound is returned for an id with no receipt, or no intent.
	ErrNotFound = errors.New("the log has no such receipt")
	// ErrAltered is returned when the database does not hold what was written.
	ErrAltered = errors.New("the log was changed outside Postern (keep a copy as evidence, then run `postern restore`)")
	// ErrTakenOver is returned once another process has opened this replica's log.
	ErrTakenOver = errors.New("another process has written this log, or the database was put back to an earlier state (run one service for each state folder, and restart this one)")
	// ErrJoinRaced is returned by Open if the control chain grew while a replica was joining.
	ErrJoinRaced = errors.New("the policy, the people or the replicas changed meanwhile: try again")
	// ErrNotJoined is returned by Open for a replica that has no log in a fleet.
	ErrNotJoined = errors.New("this replica has not joined the fleet: run `postern init --store URL`")
)

const keyPurpose = "ledger"

// Options are the settings of Open. The zero value suits a lone service.
type Options struct {
	// Replica names the log to append to. It must be the same at each start, and
	// no two running processes may share it.
	Replica string
	// Join is called if Replica has no log yet and the database has others. It
	// returns an operator's proof of the new log's key, which Open checks.
	Join func(*receipt.LogKey) (*receipt.Proof, error)
	// AnchorFile, in the state folder, remembers the last anchored checkpoints
	// and where they went. Without it nothing is anchored.
	AnchorFile string
	// Route returns the way to anchors that are URLs. Nil is the default transport.
	Route func(config.Outbound) http.RoundTripper

	Lease time.Duration    // zero means limits.LedgerLease
	Now   func() time.Time // nil means time.Now
	Log   *slog.Logger     // nil means none
}

// A Ledger is an open log. It is safe for concurrent use.
type Ledger struct {
	db     *store.DB
	key    *secret.Key
	opts   Options
	holder string // tells this process's heads from any other's
	number int64  // of the log that it appends to
	name   string

	// Only functions given to db.Write, and their hooks, touch this, and the
	// store runs those one at a time.
	tip tip

	ids         receiptIDs
	awaited     awaited
	intents     Tally // the sum of the weights of all intents
	versions    versions
	packing     struct{ lines, text, packed []byte } // for one block after another
	blockFilled chan struct{}
	recovered   atomic.Bool // the last process's intents have been seen to
	health      health
	anchors     anchors
	stop        context.CancelFunc
	workers     sync.WaitGroup
}

// Open opens a replica's log, creating it and its key if it is new, and turns
// the intents that its last process left into receipts.
//
// A log that is behind its anchors opens for reading only: Err wraps ErrBehind
// until Resume is called.
func Open(ctx context.Context, db *store.DB, key *secret.Key, opts Options) (*Ledger, error) {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.Lease == 0 {
		opts.Lease = limits.LedgerLease
	}
	l := &Ledger{db: db, key: key.Derive(keyPurpose), opts: opts, holder: rand.Text()}
	l.health.wake, l.anchors.changed, l.blockFilled = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	l.ids.db, l.ids.unfiled, l.versions.newest = db, map[string]int64{}, map[int64]int64{}
	l.intents = l.Tally("intents")
	err := l.upgrade(ctx)
	if err == nil {
		err = l.take(ctx)
	}
	if errors.Is(err, store.ErrNoRows) {
		err = l.create(ctx)
	}
	if err == nil {
		err = l.auditTallies(ctx)
	}
	if err == nil {
		err = l.recallAnchors(ctx)
	}
	if err == nil && l.Err() == nil {
		l.recovered.Store(true)
		err = l.recoverOwn(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the ledger: %w", err)
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.stop = stop
	l.workers.Go(func() { l.keepTrying(background) })
	l.workers.Go(func() { l.keepPacking(background) })
	if opts.AnchorFile != "" {
		l.workers.Go(func() { l.keepAnchoring(background) })
	}
	if db.Shared() {
		l.workers.Go(func() { l.keepLease(background) })
		l.workers.Go(func() { l.keepAuditing(background) })
	}
	return l, nil
}

// take checks an existing log and makes this process its only writer.
func (l *Ledger) take(ctx context.Context) error {
	return l.db.Write(ctx, store.Written, func(tx *store.Tx) (err error) {
		var logs int64
		if err := tx.QueryRow("SELECT number, (SELECT count(*) FROM ledger_logs) FROM ledger_logs WHERE replica = $1", l.opts.Replica).Scan(&l.number, &logs); err != nil {
			return err
		}
		if l.tip, err = l.loadTip(tx); err != nil {
			return err
		}
		h := &l.tip.head
		l.name, h.Holder, h.Logs = h.Log, l.holder, max(h.Logs, logs)
		if err := errors.Join(l.checkEnd(tx), l.ids.recall(tx)); err != nil {
			return err
		}
		if _, err := tx.Exec("UPDATE ledger_logs SET beat = beat + 1 WHERE number = $1", l.number); err != nil {
			return err
		}
		return l.saveHead(tx)
	})
}

// checkEnd refuses a log whose last entry is not the one that its head ends in.
func (l *Ledger) checkEnd(tx *store.Tx) error {
	from, to := place(l.number, 0), place(l.number+1, 0)
	var lastEntry, lastBlock int64
	err := tx.QueryRow(`SELECT coalesce((SELECT max(place) FROM ledger_entries WHERE place >= $1 AND place < $2), 0),
		coalesce((SELECT max(block) FROM ledger_blocks WHERE block >= $3 AND block < $4), 0)`, from, to, from/blockSize, to/blockSize).Scan(&lastEntry, &lastBlock)
	if err != nil {
		return err
	}
	if have, want := max(from, lastEntry+1, (lastBlock+1)*blockSize)-from, l.tip.head.Tree.Size; have != want {
		return fmt.Errorf("%w: it ends after %d entries, not %d", ErrAltered, have, want)
	}
	if l.tip.chain.Count < l.tip.head.Control {
		return fmt.Errorf("%w: its control chain was cut", ErrAltered)
	}
	return nil
}

// create starts a log, whose first entry announces its key.
func (l *Ledger) create(ctx context.Context) error {
	if record, err := readAnchorRecord(l.opts.AnchorFile); err != nil {
		return err
	} else if len(record.Checkpoints) > 0 {
		return fmt.Errorf("%w: %s remembers a log, and the database has none", ErrAltered, l.opts.AnchorFile)
	}
	private, public, err := receipt.NewLogKey(nil)
	if err != nil {
		return err
	}
	if l.name, err = public.Log(); err != nil {
		return err
	}
	first := &receipt.Entry{Kind: receipt.KindKey, LogKey: public}
	var others int
	if err := l.db.QueryRow(ctx, "SELECT count(*) FROM ledger_logs").Scan(&others); err != nil {
		return err
	}
	var known int64
	if others > 0 {
		if known, err = l.join(ctx, first); err != nil {
			return err
		}
	}
	return l.db.Write(ctx, store.Synced, func(tx *store.Tx) error {
		if err := l.addLog(tx, private, first.Proof != nil); err != nil {
			return err
		}
		if err := l.add(tx, first); err != nil || first.Control == known {
			return err
		}
		return ErrJoinRaced
	})
}

// join gets the proof for a new replica's first entry, and checks it against the
// control entries, whose number it returns. A bad one would stop every replica.
func (l *Ledger) join(ctx context.Context, first *receipt.Entry) (known int64, err error) {
	if l.opts.Join == nil {
		return 0, ErrNotJoined
	}
	if first.Proof, err = l.opts.Join(first.LogKey); err != nil {
		return 0, err
	}
	entries, err := l.Control(ctx)
	if err != nil {
		return 0, err
	}
	var roster receipt.Roster
	for _, e := range entries {
		if err := roster.Apply(e); err != nil {
			return 0, fmt.Errorf("%w: %w", ErrAltered, err)
		}
	}
	return int64(len(entries)), roster.Admit(first)
}

func (l *Ledger) addLog(tx *store.Tx, private string, joining bool) (err error) {
	var leftovers bool
	err = tx.QueryRow("SELECT coalesce(max(number), 0) + 1, EXISTS (SELECT 1 FROM ledger_citations) FROM ledger_logs").Scan(&l.number, &leftovers)
	switch {
	case err != nil:
		return err
	case l.number > 1 && !joining:
		return ErrNotJoined
	case l.number == 1 && leftovers:
		return fmt.Errorf("%w: it has entries and no head", ErrAltered)
	case l.number == 1:
		if _, err := tx.Exec("INSERT INTO ledger_chain VALUES (1, $1)", l.sealChain(receipt.Chain{})); err != nil {
			return err
		}
	}
	empty := l.sealHead(l.number, &head{Log: l.name, Signer: private, Holder: l.holder})
	if _, err := tx.Exec("INSERT INTO ledger_logs VALUES ($1, $2, $3, 0)", l.number, l.opts.Replica, empty); err != nil {
		return err
	}
	if l.tip, err = l.loadTip(tx); err != nil {
		return err
	}
	_, err = l.changeHeads(tx, func(h *head) { h.Logs = l.number })
	return err
}

// Name returns the name of the log that this replica appends to.
func (l *Ledger) Name() string { return l.name }

// Close makes a last try at the receipts that wait, and anchors the log. It
// leaves the database open.
func (l *Ledger) Close() error {
	l.stop()
	l.workers.Wait()
	ctx := context.Background()
	var err error
	if l.health.owes() {
		err = l.writeOwed(ctx)
	}
	if l.opts.AnchorFile != "" {
		l.anchorIfDue(ctx)
	}
	return err
}
