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

// EventIntentDamaged is the type of the event that stands for an intent that
// was changed in the database, and so cannot become a receipt.
const EventIntentDamaged = "intent.damaged"

func (l *Ledger) deleteIntent(tx *store.Tx, id string) error {
	tx.OnCommit(func() { l.awaited.take(id) })
	return tx.Send("DELETE FROM ledger_intents WHERE receipt_id = $1", id)
}

func intentContext(id string) []byte { return []byte("intent " + id) }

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
	kept, sealed, err := l.sealIntent(e)
	if err != nil {
		return err
	}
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
			e.Receipt.ID, l.number, opts.deadline, sealed)
		if _, unfiled := l.ids.recent(e.Receipt.ID); err == nil && (added == 0 || unfiled) {
			return ErrDuplicate
		}
		if opts.deadline != 0 && !l.db.Shared() {
			tx.OnCommit(func() { l.awaited.put(kept, opts.deadline) })
		}
		return err
	}))
}

// sealIntent returns a copy of e as its intent holds it, and that sealed.
func (l *Ledger) sealIntent(e *receipt.Entry) (*receipt.Entry, []byte, error) {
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
	return e, l.key.Seal(r.short, intentContext(e.Receipt.ID)), nil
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
		var sealed []byte
		err := l.db.QueryRow(ctx, "SELECT entry, deadline FROM ledger_intents WHERE receipt_id = $1", column(id)).Scan(&sealed, &found.deadline)
		if errors.Is(err, store.ErrNoRows) {
			return nil, ErrNotFound
		} else if err != nil {
			return nil, err
		}
		if found.entry, err = l.openIntent(id, sealed); err != nil {
			return nil, err
		}
	}
	if found.deadline > 0 && found.deadline <= now.UnixMicro() {
		_, err := l.Expire(ctx, now)
		return nil, cmp.Or(err, ErrNotFound)
	}
	return found.entry, nil
}

func (l *Ledger) openIntent(id string, sealed []byte) (*receipt.Entry, error) {
	line, err := l.key.Open(sealed, intentContext(id))
	if err == nil {
		line, err = expand(nil, line)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: intent %q", ErrAltered, id)
	}
	return receipt.ParseEntry(line)
}

// Expire turns every intent whose deadline is not after now into a receipt that
// says outcome_unknown, and returns how many there were.
func (l *Ledger) Expire(ctx context.Context, now time.Time) (int, error) {
	if err := l.Err(); err != nil {
		return 0, err
	}
	n, err := l.recover(ctx, "deadline > 0 AND deadline <= $1", now.UnixMicro())
	return n, l.noted(err)
}

// recoverOwn settles what the last process of this replica left.
func (l *Ledger) recoverOwn(ctx context.Context) error {
	_, err := l.recover(ctx, "deadline = 0 AND log = $1 OR deadline > 0 AND deadline <= $2", l.number, l.opts.Now().UnixMicro())
	return err
}

// recover gives the intents that match where their receipts, in this replica's log.
func (l *Ledger) recover(ctx context.Context, where string, args ...any) (n int, err error) {
	query := "SELECT receipt_id, entry FROM ledger_intents WHERE " + where + " ORDER BY receipt_id LIMIT 1"
	if err := l.db.QueryRow(ctx, query, args...).Scan(new(string), new([]byte)); errors.Is(err, store.ErrNoRows) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	for ; ; n++ {
		var id string
		err := l.db.Write(ctx, store.Written, func(tx *store.Tx) error {
			var sealed []byte
			if err := tx.QueryRow(query, args...).Scan(&id, &sealed); err != nil {
				return err
			}
			return l.giveUp(tx, id, sealed)
		})
		if errors.Is(err, store.ErrNoRows) {
			return n, l.db.Sync()
		} else if err != nil {
			return n, err
		}
		l.opts.Log.Warn("an action's outcome is unknown; it will not be run again", "receipt", id)
	}
}

// giveUp replaces an intent with its receipt.
func (l *Ledger) giveUp(tx *store.Tx, id string, sealed []byte) error {
	if err := l.deleteIntent(tx, id); err != nil {
		return err
	}
	if err := l.ids.checkUnused(tx, id); errors.Is(err, ErrDuplicate) {
		return nil
	} else if err != nil {
		return err
	}
	e, err := l.openIntent(id, sealed)
	if err == nil {
		e.Receipt.Execution.Status, e.Receipt.Execution.ErrorCode = receipt.Failure, receipt.OutcomeUnknown
	} else if e, err = receipt.NewEvent(EventIntentDamaged, map[string]string{"receipt_id": column(id)}, nil); err != nil {
		return err
	}
	return l.add(tx, e)
}
