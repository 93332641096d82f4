package ledger

import (
	"context"
	"errors"

	"github.com/postern/postern/internal/record/store"
)

// oldEntries is where the first release kept every entry, a row each.
var oldEntries = source{"old_entries", "place, receipt_id, '', hashes, line, CAST(NULL AS BYTEA)"}

// upgrade packs what the first release stored, a block to a commit, so that it
// needs next to no free disk and can be cut short anywhere.
func (l *Ledger) upgrade(ctx context.Context) error {
	var due bool
	if err := l.db.QueryRow(ctx, "SELECT EXISTS (SELECT 1 FROM old_entries)").Scan(&due); err != nil || !due {
		return err
	}
	l.opts.Log.Info("upgrading the log; this happens once")
	logs, err := l.logs(ctx)
	if err != nil {
		return err
	}
	for _, g := range logs {
		if err := l.packLog(ctx, oldEntries, g); err != nil {
			return err
		}
	}
	return l.db.Write(ctx, store.Synced, func(tx *store.Tx) error {
		return errors.Join(tx.Send("INSERT INTO ledger_entries SELECT "+oldEntries.columns+" FROM old_entries"),
			tx.Send("DELETE FROM old_entries"), fileAllIDs(tx))
	})
}
