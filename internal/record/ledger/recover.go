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
	if err := l.db.Write(ctx, store.Written, l.auditIntents); err != nil {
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
	if err := l.ids.checkUnused(tx, row.id); errors.Is(err, ErrDuplicate) {
		return nil
	} else if err != nil {
		return err
	}
	e, err := l.openIntent(row)
	if err != nil {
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
// back: their weights add up to a tally. The first release kept no such tally, so
// the first audit takes the rows at their word.
func (l *Ledger) auditIntents(tx *store.Tx) error {
	var sum uint64
	var edited []intent
	rows, err := tx.Query("SELECT " + intentColumns + " FROM ledger_intents")
	err = store.Each(rows, err, func() error {
		var row intent
		err := row.scan(rows.Scan)
		if _, damage := l.openIntent(row); damage != nil {
			edited = append(edited, row)
		}
		sum += l.weighIntent(row.id)
		return err
	})
	if err != nil {
		return err
	}
	audits := l.Tally("intents audited")
	before, errBefore := audits.Read(tx)
	want, err := l.intents.Read(tx)
	if err = errors.Join(err, errBefore); err != nil {
		return err
	}
	if sum != want && before != 0 {
		err = l.logDamage(tx, map[string]string{})
	}
	err = errors.Join(err, audits.Set(tx, 1), l.intents.Set(tx, sum))
	for _, row := range edited {
		err = errors.Join(err, l.giveUp(tx, row))
	}
	return err
}
