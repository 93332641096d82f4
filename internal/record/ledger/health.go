package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// health is whether the ledger can be written, and what waits until it can.
type health struct {
	err     atomic.Pointer[error]
	wake    chan struct{}
	altered atomic.Pointer[error] // unlike err, it stays until a restart

	mu sync.Mutex
	// owed holds the receipts of calls that ran. No call starts while there are
	// any, so it is bounded by the calls that were in flight.
	owed []*receipt.Entry
}

func (h *health) owes() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.owed) > 0
}

// Err returns why nothing may run now, or nil. It costs three atomic loads, so ask
// before every call. After a fault it turns nil by itself, once the ledger takes
// a write again and every receipt that waited is in it.
func (l *Ledger) Err() error {
	if err := l.anchors.halted(); err != nil {
		return err
	}
	if err := cmp.Or(l.health.altered.Load(), l.health.err.Load()); err != nil {
		return *err
	}
	return nil
}

// noted returns err, having made Err report it if it is a fault.
func (l *Ledger) noted(err error) error {
	if isFault(err) {
		l.fault(err, nil)
	}
	return err
}

// fault stops new calls until writeOwed succeeds. owed may be nil.
func (l *Ledger) fault(cause error, owed *receipt.Entry) {
	h := &l.health
	err := fmt.Errorf("the ledger cannot be written: %w", cause)
	h.mu.Lock()
	if owed != nil {
		h.owed = append(h.owed, owed)
	}
	first := h.err.Swap(&err) == nil
	h.mu.Unlock()
	if first {
		l.opts.Log.Error("the ledger cannot be written, so nothing will run", "error", cause)
	}
	wake(h.wake)
}

func (l *Ledger) keepTrying(ctx context.Context) {
	for {
		select {
		case <-l.health.wake:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(limits.LedgerRetry):
		case <-ctx.Done():
			return
		}
		if err := l.writeOwed(ctx); err != nil && ctx.Err() == nil {
			l.fault(err, nil)
		}
	}
}

// writeOwed writes the receipts that wait and, if it can, lets calls run again.
func (l *Ledger) writeOwed(ctx context.Context) error {
	h := &l.health
	if err := l.anchors.halted(); err != nil {
		return err
	}
	if err := l.db.Write(ctx, store.Synced, l.enter); err != nil {
		return err
	}
	for {
		h.mu.Lock()
		if len(h.owed) == 0 {
			cleared := h.err.Swap(nil) != nil
			h.mu.Unlock()
			if cleared {
				l.opts.Log.Info("the ledger can be written again")
			}
			return nil
		}
		next := h.owed[0]
		h.mu.Unlock()
		// A duplicate is a commit that was never confirmed, or an intent that
		// another replica gave up on meanwhile.
		err := l.append(ctx, next, store.Written, true, nil)
		if isFault(err) || err != nil && ctx.Err() != nil {
			return err
		} else if err != nil && !errors.Is(err, ErrDuplicate) {
			l.opts.Log.Error("a receipt was refused", "receipt", next.Receipt.ID, "error", err)
		}
		h.mu.Lock()
		h.owed = h.owed[1:]
		h.mu.Unlock()
	}
}
