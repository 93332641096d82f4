package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// An intent is a row of ledger_intents.
type intent struct {
	id       string
	log      int64 // the number of the replica that runs the call
	deadline int64 // zero if it ends with that replica's process
	sealed   []byte
}

const intentColumns = "receipt_id, log, deadline, entry"

func (i *intent) scan(scan func(...any) error) error {
	return scan(&i.id, &i.log, &i.deadline, &i.sealed)
}

// context ties the entry to the columns that say when it is given up.
func (i *intent) context() []byte {
	return fmt.Appendf(nil, "intent %s %d %d", i.id, i.log, i.deadline)
}

// deleteIntent deletes an action's intent, if it has one, as is likely.
func (l *Ledger) deleteIntent(tx *store.Tx, id string, likely bool) error {
	tx.OnCommit(func() { l.awaited.take(id) })
	var expected int64
	if likely {
		expected = 1
	}
	deleted, err := tx.ExecLikely(expected, "DELETE FROM ledger_intents WHERE receipt_id = $1", id)
	if err != nil || deleted == 0 {
		return err
	}
	return l.intents.Add(tx, -l.weighIntent(id))
}

type intentOptions struct {
	durability store.Durability
	deadline   int64
	locks      []string
}

// An IntentOption changes how Intend keeps an intent.
type IntentOption func(*intentOptions)

// Until is for a call that runs elsewhere: its intent outlives this process,
// and becomes a receipt only when Expire finds the deadline passed.
func Until(deadline time.Time) IntentOption {
	return func(o *intentOptions) { o.deadline = max(1, deadline.UnixMicro()) }
}

// Unsynced is for a read: its intent survives kill -9 but not a loss of power.
func Unsynced() IntentOption {
	return func(o *intentOptions) { o.durability = store.Written }
}

// Locking names locks that the function given to Intend needs beside its session's.
func Locking(names ...string) IntentOption {
	return func(o *intentOptions) { o.locks = append(o.locks, names...) }
}

// settledRequest names the tally of a request whose action has run, or never may.
const settledRequest = "request"

// Intend records that an action is about to run, and returns once that is on
// disk. e is the entry to write if no receipt follows; it is given an id if it
// has none. with, which may be nil, runs in the same commit, and if it fails
// nothing is recorded. It holds the lock of the action's session, and may be called
// a second time: see store.DB.WriteLocking. After any error the action must not run.
//
// An id that has an intent or a receipt already gives ErrDuplicate. So does an
// approval of a request that has had either, whatever was deleted since.
func (l *Ledger) Intend(ctx context.Context, e *receipt.Entry, with func(*store.Tx) error, options ...IntentOption) error {
	if err := l.Err(); err != nil {
		return err
	}
	var opts intentOptions
	for _, option := range options {
		option(&opts)
	}
	kept, row, err := l.sealIntent(e, opts.deadline)
	if err != nil {
		return err
	}
	weight := l.weighIntent(row.id)
	return l.noted(l.db.WriteLocking(ctx, opts.durability, append(opts.locks, e.Action.Session), func(tx *store.Tx) error {
		if err := l.enter(tx); err != nil {
			return err
		}
		// with comes first because it often refuses, and then there is nothing to undo.
		if with != nil {
			if err := with(tx); err != nil {
				return err
			}
		}
		if e.Proof != nil {
			if first, err := l.Once(tx, settledRequest, e.Action.Request); err != nil || !first {
				return cmp.Or(err, ErrDuplicate)
			}
		}
		added, err := tx.ExecLikely(1, `INSERT INTO ledger_intents SELECT CAST($1 AS TEXT), $2, $3, $4
			WHERE NOT EXISTS (SELECT 1 FROM ledger_receipts WHERE receipt_id = $1) ON CONFLICT DO NOTHING`,
			row.id, row.log, row.deadline, row.sealed)
		if _, unfiled := l.ids.recent(e.Receipt.ID); err == nil && (added == 0 || unfiled) {
			return ErrDuplicate
		}
		if opts.deadline != 0 && !l.db.Shared() {
			tx.OnCommit(func() { l.awaited.put(kept, opts.deadline) })
		}
		return cmp.Or(err, l.intents.Add(tx, weight))
	}))
}

// sealIntent returns a copy of e as its intent holds it, and the row.
func (l *Ledger) sealIntent(e *receipt.Entry, deadline int64) (*receipt.Entry, *intent, error) {
	if e.Receipt == nil || e.Action == nil {
		return nil, nil, errors.New("only an action has an intent")
	}
	now := l.opts.Now()
	if e.Receipt.ID == "" {
		e.Receipt.ID = receipt.NewID(now)
	}
	e = cloneAction(e)
	if e.Receipt.Execution.CompletedAt.IsZero() {
		e.Receipt.Execution.CompletedAt = now
	}
	r, err := render(e)
	if err != nil {
		return nil, nil, err
	}
	defer r.release()
	row := &intent{id: e.Receipt.ID, log: l.number, deadline: deadline}
	row.sealed = l.key.Seal(r.short, row.context())
	return e, row, nil
}

// awaited holds some of a lone service's intents whose outcome will be reported,
// which spares most reports a query and a parse.
type awaited struct {
	mu      sync.Mutex
	entries map[string]awaitedIntent
}

type awaitedIntent struct {
	entry    *receipt.Entry
	deadline int64
}

func (a *awaited) put(e *receipt.Entry, deadline int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.entries == nil || len(a.entries) >= limits.AwaitedIntents {
		a.entries = map[string]awaitedIntent{}
	}
	a.entries[e.Receipt.ID] = awaitedIntent{e, deadline}
}

func (a *awaited) take(id string) awaitedIntent {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer delete(a.entries, id)
	return a.entries[id]
}

// Intent returns the entry that Intend was given, or ErrNotFound if the action has
// no intent or has its receipt by now. One that is past its deadline gets it here.
func (l *Ledger) Intent(ctx context.Context, id string, now time.Time) (*receipt.Entry, error) {
	found := l.awaited.take(id)
	if found.entry == nil {
		var row intent
		err := row.scan(l.db.QueryRow(ctx, "SELECT "+intentColumns+" FROM ledger_intents WHERE receipt_id = $1", column(id)).Scan)
		if errors.Is(err, store.ErrNoRows) {
			return nil, ErrNotFound
		} else if err != nil {
			return nil, err
		}
		if found.entry, err = l.openIntent(row); err != nil {
			return nil, err
		}
		found.deadline = row.deadline
	}
	if found.deadline > 0 && found.deadline <= now.UnixMicro() {
		_, err := l.Expire(ctx, now)
		return nil, cmp.Or(err, ErrNotFound)
	}
	return found.entry, nil
}

func (l *Ledger) unsealIntent(row intent) ([]byte, error) {
	short, err := l.key.Open(row.sealed, row.context())
	if err != nil { // as the first release sealed it
		return l.key.Open(row.sealed, []byte("intent "+row.id))
	}
	return short, nil
}

func (l *Ledger) openIntent(row intent) (*receipt.Entry, error) {
	line, err := l.unsealIntent(row)
	if err == nil {
		line, err = expand(nil, line)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: intent %q", ErrAltered, row.id)
	}
	return receipt.ParseEntry(line)
}
