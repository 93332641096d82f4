package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/note"

	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// The values of ledger_citations.cited.
const (
	citedControl = "control"
	citedGrant   = "grant"
)

// Append adds e to the log, as durably as d says. It sets e's position and time,
// chains and seals its receipt, and deletes that receipt's intent. A receipt
// with no completed_at gets the entry's time. An id that has a receipt already
// gives ErrDuplicate.
//
// with, which may be nil, runs in the same commit and sees e as it will be
// stored. If it fails, nothing is appended. In a fleet it is where to compare
// e.Control with the number of control entries that the caller has seen. For an
// action it holds only the lock of the action's session, and may be called a
// second time: see store.DB.WriteLocking.
//
// A receipt is written even if ctx has ended. If the action may have run and the
// ledger cannot be written, Append returns the error and keeps trying in the
// background, without with.
func (l *Ledger) Append(ctx context.Context, e *receipt.Entry, d store.Durability, with func(*store.Tx) error) error {
	return l.appendOrOwe(ctx, e, d, true, with)
}

// AppendRead is Append for a plain read, which was never given to Intend.
func (l *Ledger) AppendRead(ctx context.Context, e *receipt.Entry, with func(*store.Tx) error) error {
	return l.appendOrOwe(ctx, e, store.Written, false, with)
}

func (l *Ledger) appendOrOwe(ctx context.Context, e *receipt.Entry, d store.Durability, mayHaveIntent bool, with func(*store.Tx) error) error {
	if e.Receipt != nil {
		ctx = context.WithoutCancel(ctx)
		if e.Receipt.ID == "" {
			e.Receipt.ID = receipt.NewID(l.opts.Now())
		}
	}
	err := l.append(ctx, e, d, mayHaveIntent, with)
	if isFault(err) {
		var owed *receipt.Entry
		if e.Receipt != nil && e.Action != nil && e.Receipt.Execution.Status != receipt.Blocked {
			owed = cloneAction(e)
		}
		l.fault(err, owed)
	}
	return err
}

func (l *Ledger) append(ctx context.Context, e *receipt.Entry, d store.Durability, mayHaveIntent bool, with func(*store.Tx) error) error {
	if err := l.anchors.halted(); err != nil {
		return err
	}
	write := func(tx *store.Tx) error {
		err := l.add(tx, e)
		if err == nil && e.Receipt != nil && mayHaveIntent {
			err = l.deleteIntent(tx, e.Receipt.ID, e.Receipt.Execution.Status != receipt.Blocked)
		}
		if err != nil || with == nil {
			return err
		}
		return with(tx)
	}
	if e.Action == nil || e.Receipt == nil {
		return l.db.Write(ctx, d, write)
	}
	return l.db.WriteLocking(ctx, d, []string{e.Action.Session}, write)
}

// add is Append's part of a transaction.
func (l *Ledger) add(tx *store.Tx, e *receipt.Entry) error {
	if err := l.enter(tx); err != nil {
		return err
	}
	h := &l.tip.head
	h.Time = max(l.opts.Now().UnixMicro(), h.Time+1)
	e.Log, e.Seq, e.Time = h.Log, h.Tree.Size, fromMicros(h.Time)
	l.tip.chain.Link(e)
	if r := e.Receipt; r != nil {
		if err := l.ids.claim(tx, r.ID, place(l.number, e.Seq)); err != nil {
			return err
		}
		if r.Execution.CompletedAt.IsZero() {
			r.Execution.CompletedAt = e.Time
		}
		var prior *receipt.Prior
		if h.Prior.ID != "" {
			prior = new(h.Prior)
		}
		r.Seal(prior)
		h.Prior = receipt.Prior{ID: r.ID, Hash: r.Hash}
	}
	r, err := render(e)
	if err != nil {
		return err
	}
	defer r.release()
	line := r.line
	var hashes []byte
	h.Tree, hashes = h.Tree.push(line)
	if err := l.insert(tx, e, r, hashes); err != nil {
		return err
	}
	if h.Tree.Size%blockSize == 0 {
		tx.OnCommit(func() { wake(l.blockFilled) })
	}
	switch {
	case e.Receipt != nil:
		err = l.countUses(tx, e)
		if request := e.Action.Request; err == nil && request != "" {
			err = l.Tally(settledRequest, request).Add(tx, 1)
		}
	case e.Kind.IsControl():
		l.tip.chain = l.tip.chain.Extend(line)
		l.tip.sealedChain = l.sealChain(l.tip.chain)
		err = tx.Send("UPDATE ledger_chain SET sealed = $1", l.tip.sealedChain)
	}
	h.Control = l.tip.chain.Count
	return err
}

// insert stores an entry's line, and a copy if partial exports cite it.
func (l *Ledger) insert(tx *store.Tx, e *receipt.Entry, r *rendered, hashes []byte) error {
	var id any
	if e.Receipt != nil {
		id = e.Receipt.ID
	}
	at := place(l.number, e.Seq)
	added, err := tx.ExecLikely(1, "INSERT INTO ledger_entries VALUES ($1, $2, $3, $4, '', $5) ON CONFLICT DO NOTHING", at, id, termsOf(e), hashes, bytes.Clone(r.short))
	const cite = "INSERT INTO ledger_citations VALUES ($1, $2, $3)"
	switch {
	case err != nil:
		return err
	case added == 0:
		return ErrTakenOver
	case e.Kind.IsControl():
		return tx.Send(cite, at, citedControl, string(r.line))
	case e.Event != nil && e.Event.BearsOnGrants():
		return tx.Send(cite, at, citedGrant, string(r.line))
	}
	return nil
}

// wake has the goroutine that waits on a channel run once more.
func wake(waiting chan struct{}) {
	select {
	case waiting <- struct{}{}:
	default:
	}
}

// column makes any name storable as TEXT: a strange one must not cost an action its receipt.
func column(name string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(name, "\x00", "\uFFFD"), "\uFFFD")
}

func cloneAction(e *receipt.Entry) *receipt.Entry {
	entry, r, action := *e, *e.Receipt, *e.Action
	entry.Receipt, entry.Action = &r, &action
	return &entry
}

// Rotate replaces the key that signs this replica's checkpoints, and returns the
// entry in which the old key vouches for the new. The installation's TrustKey
// stays the same.
func (l *Ledger) Rotate(ctx context.Context) (*receipt.Entry, error) {
	if err := l.Err(); err != nil {
		return nil, err
	}
	e := &receipt.Entry{Kind: receipt.KindKey}
	err := l.db.Write(ctx, store.Synced, func(tx *store.Tx) error {
		if err := l.enter(tx); err != nil {
			return err
		}
		old, err := note.NewSigner(l.tip.head.Signer)
		if err != nil {
			return err
		}
		if l.tip.head.Signer, e.LogKey, err = receipt.NewLogKey(old); err != nil {
			return err
		}
		return l.add(tx, e)
	})
	if err != nil {
		return nil, fmt.Errorf("rotating the log's key: %w", l.noted(err))
	}
	return e, nil
}

// isFault reports whether err says that nothing can be appended for now.
func isFault(err error) bool {
	return err != nil && (errors.Is(err, store.ErrUnavailable) || errors.Is(err, ErrTakenOver) ||
		errors.Is(err, ErrAltered) || errors.Is(err, ErrBehind))
}
