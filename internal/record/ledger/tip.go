package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// The tip is the log as the transaction in hand has left it.
type tip struct {
	head  head
	chain receipt.Chain
	// Those two as the database holds them.
	sealedHead, sealedChain []byte
	fresh                   bool // read in this transaction; only a fleet needs that
}

func (l *Ledger) loadTip(tx *store.Tx) (t tip, err error) {
	err = tx.QueryRow("SELECT head, sealed FROM ledger_logs, ledger_chain WHERE number = $1", l.number).Scan(&t.sealedHead, &t.sealedChain)
	if errors.Is(err, store.ErrNoRows) {
		return t, fmt.Errorf("%w: its head is missing", ErrAltered)
	} else if err != nil {
		return t, err
	}
	if err := l.openHead(l.number, t.sealedHead, &t.head); err != nil {
		return t, err
	}
	err = l.openChain(t.sealedChain, &t.chain)
	return t, err
}

// enter lets the calling write change l.tip. The change is stored once for the
// whole commit, and is undone if the write or its commit fails.
func (l *Ledger) enter(tx *store.Tx) error {
	if tx.HasStep(l) {
		return nil
	}
	before := l.tip
	tx.OnRollback(func() { l.tip = before })
	tx.BeforeCommit(l, l.saveHead)
	return l.refresh(tx)
}

// refresh reads what other replicas may have changed: the control chain, the
// head's time, and who holds the log. An optimistic transaction takes them to be
// unchanged, and saveHead finds out.
func (l *Ledger) refresh(tx *store.Tx) error {
	if !l.db.Shared() || l.tip.fresh || tx.Optimistic() {
		return nil
	}
	stored, err := l.loadTip(tx)
	if err != nil {
		return err
	}
	if stored.head.Holder != l.holder || stored.head.Version != l.tip.head.Version || stored.chain.Count < l.tip.chain.Count {
		return ErrTakenOver
	}
	l.tip, l.tip.fresh = stored, true
	stale := func() { l.tip.fresh = false }
	tx.OnCommit(stale)
	tx.OnRollback(stale)
	return nil
}

// saveHead stores the head, provided that the stored one is still this process's
// and that no other replica has added to the control chain.
func (l *Ledger) saveHead(tx *store.Tx) error {
	before, h := l.tip, &l.tip.head
	tx.OnRollback(func() { l.tip = before })
	if h.Pending.len() > limits.PendingTallies {
		if err := l.movePending(tx); err != nil {
			return err
		}
	}
	h.Version++
	l.tip.sealedHead = l.sealHead(l.number, h)
	query, args := "UPDATE ledger_logs SET head = $1 WHERE number = $2 AND head = $3", []any{l.tip.sealedHead, l.number, before.sealedHead}
	if l.db.Shared() {
		query, args = query+" AND EXISTS (SELECT 1 FROM ledger_chain WHERE sealed = $4)", append(args, l.tip.sealedChain)
	}
	changed, err := tx.ExecLikely(1, query, args...)
	if err == nil && changed == 0 {
		return ErrTakenOver
	}
	tx.OnCommit(func() { l.versions.note(-l.number, h.Version) })
	return err
}

// A log is one replica's, as of one head.
type log struct {
	number int64
	head
}

const selectHeads = "SELECT number, head FROM ledger_logs ORDER BY number"

// logs returns every log's committed head.
func (l *Ledger) logs(ctx context.Context) ([]log, error) {
	return l.scanLogs(l.db.Query(ctx, selectHeads))
}

func (l *Ledger) scanLogs(rows *store.Rows, err error) (logs []log, _ error) {
	err = store.Each(rows, err, func() error {
		var g log
		var sealed []byte
		if err := rows.Scan(&g.number, &sealed); err != nil {
			return err
		}
		logs = append(logs, g)
		return l.openHead(g.number, sealed, &logs[len(logs)-1].head)
	})
	if err != nil {
		return nil, err
	}
	return logs, checkAllPresent(logs)
}

// checkAllPresent sorts logs, and refuses them unless each is there once: a copy of
// a head would double its tallies, and could be counted in place of another.
func checkAllPresent(logs []log) error {
	slices.SortFunc(logs, func(a, b log) int { return cmp.Compare(a.number, b.number) })
	complete := len(logs) > 0
	for i, g := range logs {
		complete = complete && g.number == int64(i+1) && g.Logs <= int64(len(logs))
	}
	if !complete {
		return fmt.Errorf("%w: the head of a log is missing or repeated", ErrAltered)
	}
	return nil
}

// changeHeads applies change to every log's head, and returns the results.
func (l *Ledger) changeHeads(tx *store.Tx, change func(*head)) ([]log, error) {
	if err := l.enter(tx); err != nil {
		return nil, err
	}
	logs, err := l.scanLogs(tx.Query(selectHeads))
	if err != nil {
		return nil, err
	}
	for i := range logs {
		g := &logs[i]
		if g.number == l.number {
			change(&l.tip.head)
			g.head = l.tip.head
			continue
		}
		change(&g.head)
		if _, err := tx.Exec("UPDATE ledger_logs SET head = $1 WHERE number = $2", l.sealHead(g.number, &g.head), g.number); err != nil {
			return nil, err
		}
	}
	return logs, nil
}

func fromMicros(t int64) time.Time { return time.UnixMicro(t).UTC() }
