package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// EventIntentDamaged is the type of the event that stands for an intent that was
// changed in the database, and so cannot become a receipt. It names no receipt
// if intents were deleted or put back.
const EventIntentDamaged = "intent.damaged"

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
	if err := l.auditIntents(ctx); err != nil {
		return err
	}
	_, err := l.recover(ctx, "deadline = 0 AND log = $1 OR deadline <> 0 AND deadline <= $2", l.number, l.opts.Now().UnixMicro())
	return err
}

// recover gives the intents that match where their receipts, in this replica's log.
func (l *Ledger) recover(ctx context.Context, where string, args ...any) (n int, err error) {
	query := "SELECT " + intentColumns + " FROM ledger_intents WHERE " + where + " ORDER BY receipt_id LIMIT 1"
	var row intent
	if err := row.scan(l.db.QueryRow(ctx, query, args...).Scan); errors.Is(err, store.ErrNoRows) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	for ; ; n++ {
		err := l.db.Write(ctx, store.Written, func(tx *store.Tx) error {
			if err := row.scan(tx.QueryRow(query, args...).Scan); err != nil {
				return err
			}
			return l.giveUp(tx, row)
		})
		if errors.Is(err, store.ErrNoRows) {
			return n, l.db.Sync()
		} else if err != nil {
			return n, err
		}
		l.opts.Log.Warn("an action's outcome is unknown; it will not be run again", "receipt", row.id)
	}
}

// giveUp replaces an intent with its receipt.
func (l *Ledger) giveUp(tx *store.Tx, row intent) error {
	if err := l.deleteIntent(tx, row.id, true); err != nil {
		return err
	}
	// A receipt's commit deletes its intent, so one of the two was planted if both are there.
	used := l.ids.checkUnused(tx, row.id)
	if used != nil && !errors.Is(used, ErrDuplicate) {
		return used
	}
	e, err := l.openIntent(row)
	if err != nil || used != nil {
		return l.logDamage(tx, map[string]string{"receipt_id": column(row.id)})
	}
	e.Receipt.Execution.Status, e.Receipt.Execution.ErrorCode = receipt.Failure, receipt.OutcomeUnknown
	return l.add(tx, e)
}

func (l *Ledger) logDamage(tx *store.Tx, subject map[string]string) error {
	l.opts.Log.Error("the record of a call in flight was changed outside Postern: it may have run with no receipt", "intent", subject)
	e, err := receipt.NewEvent(EventIntentDamaged, subject, nil)
	if err != nil {
		return err
	}
	return l.add(tx, e)
}

func (l *Ledger) weighIntent(id string) uint64 { return l.Weigh("intent", id) }

// auditIntents logs each intent that was edited, and whether any was deleted or put
// back: their weights add up to a tally. However many there are, it holds up no write.
func (l *Ledger) auditIntents(ctx context.Context) error {
	// The first release kept no such tally, so the first correction is no sign of damage.
	corrections := l.Tally("intents corrected")
	before, err := corrections.Read(l.db.Reader(ctx))
	if err != nil {
		return err
	}
	excess, edited, err := l.weighIntents(ctx)
	if err == nil && (excess != 0 || before == 0) {
		err = l.db.Write(ctx, store.Written, func(tx *store.Tx) error {
			now, err := corrections.Read(tx)
			if err != nil || now != before { // by another replica
				return err
			} else if before != 0 {
				err = l.logDamage(tx, map[string]string{})
			}
			return errors.Join(err, corrections.Add(tx, 1), l.intents.Add(tx, excess))
		})
	}
	for _, id := range edited {
		if err == nil {
			_, err = l.recover(ctx, "receipt_id = $1", id)
		}
	}
	return err
}

// weighIntents returns by how much the intents outweigh their tally, and those that do not open.
func (l *Ledger) weighIntents(ctx context.Context) (excess uint64, edited []string, err error) {
	err = l.db.Snapshot(ctx, func(q store.Querier) error {
		want, err := l.intents.Read(q)
		if err != nil {
			return err
		}
		excess -= want
		rows, err := q.Query("SELECT " + intentColumns + " FROM ledger_intents")
		return store.Each(rows, err, func() error {
			var row intent
			err := row.scan(rows.Scan)
			if _, damage := l.unsealIntent(row); damage != nil {
				edited = append(edited, row.id)
			}
			excess += l.weighIntent(row.id)
			return err
		})
	})
	return excess, edited, err
}
