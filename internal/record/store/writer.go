package store

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/base/limits"
)

// Write runs fn in a transaction and returns once its changes are as durable
// as d says. If it returns an error other than ErrUnknown, nothing changed.
//
// Writes that arrive while another commits share the next commit; one that
// arrives alone waits for nothing. An error from fn undoes only its own
// changes. fn is called at most once, possibly on another goroutine, and holds
// up every other write: it must not wait for anything, or call Write.
//
// A write whose ctx has ended by its turn is not run. Once it runs, ctx no
// longer matters. Readers may see a Synced write just before it is on disk.
func (db *DB) Write(ctx context.Context, d Durability, fn func(*Tx) error) error {
	return db.write(d, &request{ctx: ctx, fn: fn})
}

// WriteLocking is Write for a function that need exclude only Write and the
// holders of the named locks. It may be called a second time, after its changes
// were undone, so it must leave its effects on memory to OnCommit or undo them
// in OnRollback.
func (db *DB) WriteLocking(ctx context.Context, d Durability, names []string, fn func(*Tx) error) error {
	return db.write(d, &request{ctx: ctx, fn: fn, locks: locks{named: true, names: names}})
}

func (db *DB) write(d Durability, req *request) error {
	db.writer.writing.Add(1)
	defer db.writer.writing.Add(-1)
	db.writer.submit(req)
	if req.panicked != nil {
		panic(req.panicked)
	}
	if req.err != nil || d == Written {
		return req.err
	}
	// The next transaction is already free to begin, so no other write waits for this.
	if err := db.engine.sync(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnknown, err)
	}
	return nil
}

// Sync makes every write so far survive a loss of power.
func (db *DB) Sync() error { return db.engine.sync() }

// locks says whom a transaction excludes.
type locks struct {
	named      bool // only the holders of names; otherwise every other writer
	names      []string
	optimistic bool // begin need not wait for them
}

type request struct {
	ctx      context.Context
	fn       func(*Tx) error
	locks    locks
	tx       Tx
	err      error
	panicked any
	turn     chan bool // true: lead the next batch; false: another goroutine ran it
}

// The writer queues requests. The caller at the head of the queue leads: it
// commits all that are waiting, then hands the lead to the next.
type writer struct {
	engine engine

	mu      sync.Mutex // guards the three fields below
	queue   []*request
	leading bool
	closed  bool

	writing atomic.Int64 // calls of Write that have not returned
	crowded int          // commits left until the last shared one is forgotten; the leader's

	busy    sync.Mutex // held while the engine's write connection is in use
	inDoubt []*request // of a commit whose outcome is not yet known
}

func (w *writer) submit(req *request) {
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		req.err = ErrClosed
		return
	}
	w.queue = append(w.queue, req)
	if w.leading {
		req.turn = make(chan bool, 1)
		w.mu.Unlock()
		if lead := <-req.turn; !lead {
			return
		}
	} else {
		w.leading = true
		w.mu.Unlock()
	}
	w.lead()
}

// gather lets the goroutines that are ready to run reach the queue, so that they
// share this commit. Without it, on few cores, each finds the queue nearly empty.
// A writer with nobody beside it does not wait at all.
func (w *writer) gather() {
	for queued := 0; w.writing.Load() > 1 || w.crowded > 0; runtime.Gosched() {
		w.mu.Lock()
		before := queued
		queued = len(w.queue)
		w.mu.Unlock()
		if queued == before || queued >= limits.StoreGather {
			return
		}
	}
}

func (w *writer) lead() {
	w.gather()
	w.busy.Lock()
	batch := w.take()
	if began, err := w.commit(batch); !began {
		// All who waited share the answer, or each would wait for the same lock in turn.
		w.mu.Lock()
		batch, w.queue = append(batch, w.queue...), nil
		w.mu.Unlock()
		fail(batch, err)
	} else if err != nil {
		fail(batch, err)
	}
	w.busy.Unlock()
	if w.crowded = max(0, w.crowded-1); len(batch) > 1 {
		w.crowded = limits.StoreCrowded
	}

	for _, req := range batch[1:] {
		req.turn <- false
	}
	w.mu.Lock()
	if w.leading = len(w.queue) > 0; w.leading {
		w.queue[0].turn <- true
	}
	w.mu.Unlock()
}

// take removes, from the head of the queue, the requests that can share a commit.
func (w *writer) take() []*request {
	w.mu.Lock()
	defer w.mu.Unlock()
	all, n := w.queue, 1
	for n < min(len(all), limits.StoreBatch) && all[n].locks.named == all[0].locks.named {
		n++
	}
	w.queue = slices.Clone(all[n:])
	return all[:n]
}

// errSpoiled ends a transaction in which one write cannot be undone alone.
var errSpoiled = errors.New("store: a write failed after changing rows")

// commit runs a batch. The requests of WriteLocking get an optimistic try first,
// with no savepoints and no waiting for results.
func (w *writer) commit(batch []*request) (began bool, err error) {
	if err := w.settleDoubt(); err != nil {
		return false, err
	}
	held := locks{named: batch[0].locks.named}
	for _, req := range batch {
		held.names = append(held.names, req.locks.names...)
	}
	for held.optimistic = held.named; ; held.optimistic = false {
		if err := w.engine.begin(held); err != nil {
			return false, w.engine.explain(err)
		}
		if err := w.engine.explain(w.try(batch, held)); err == nil || !held.optimistic || !worthAnotherTry(err) {
			return true, err
		}
	}
}

// worthAnotherTry reports whether a failed transaction may have failed only for
// being optimistic. A connection may have been lost while it was idle.
func worthAnotherTry(err error) bool {
	return !errors.Is(err, ErrUnavailable) ||
		errors.Is(err, ErrUnreachable) && !errors.Is(err, ErrUnknown) && !errors.Is(err, context.DeadlineExceeded)
}

// settleDoubt learns the outcome of the last commit, if that is still unknown.
func (w *writer) settleDoubt() error {
	if w.isClosed() {
		return ErrClosed
	}
	if w.inDoubt == nil {
		return nil
	}
	committed, err := w.engine.resolve()
	if err == nil {
		settle(w.inDoubt, committed)
		w.inDoubt = nil
	}
	return w.engine.explain(err)
}

// try runs a batch in the transaction that has begun, and ends that.
func (w *writer) try(batch []*request, held locks) error {
	for _, req := range batch {
		if req.panicked == nil {
			req.err = req.ctx.Err()
		}
	}
	kept, err := w.apply(batch, held)
	if err == nil {
		err = finish(kept)
	}
	if err != nil || len(kept) == 0 {
		w.engine.rollback()
	} else {
		err = w.engine.commit()
	}
	if errors.Is(err, ErrUnknown) {
		w.inDoubt = kept
	} else {
		settle(kept, err == nil)
	}
	return err
}

// apply runs each request and returns those whose changes stand. An error means
// that the whole transaction is lost.
func (w *writer) apply(batch []*request, held locks) (kept []*request, err error) {
	alone := len(batch) == 1
	saved := !alone && !held.optimistic // a savepoint copies each page that is touched
	for _, req := range batch {
		if req.err != nil {
			continue
		}
		if saved {
			if _, err := w.engine.send(anyRows, "SAVEPOINT one", nil); err != nil {
				return kept, err
			}
		}
		req.tx = Tx{engine: w.engine, locks: held, alone: alone, hooks: make([]hook, 0, 8)}
		if req.run(); req.err == nil {
			kept = append(kept, req)
		} else {
			settle([]*request{req}, false)
		}
		switch {
		case req.tx.err != nil && (held.optimistic || errors.Is(req.tx.err, ErrUnavailable)):
			err = req.tx.err // the database may have rolled everything back by itself
		case saved && req.err != nil:
			err = w.engine.script("ROLLBACK TO one; RELEASE one")
		case saved:
			_, err = w.engine.send(anyRows, "RELEASE one", nil)
		case req.err != nil && req.tx.changed && !alone:
			err = errSpoiled
		}
		if err != nil {
			return kept, err
		}
	}
	return kept, nil
}

// finish runs the steps registered with BeforeCommit.
func finish(kept []*request) error {
	var done []any
	for _, req := range kept {
		for _, step := range req.tx.last {
			if slices.Contains(done, step.key) {
				continue
			}
			done = append(done, step.key)
			if err := req.tx.run(step.fn); err != nil {
				return err
			}
		}
	}
	return nil
}

// run carries a panic back to the goroutine that asked for the write, so that
// the leader goes on to release the others.
func (req *request) run() {
	defer func() {
		if p := recover(); p != nil {
			req.err = fmt.Errorf("%v\n%s", p, debug.Stack())
			req.panicked = req.err
			if req.tx.rows != nil {
				req.tx.rows.Close()
			}
		}
	}()
	req.err = req.tx.run(req.fn)
}

// settle tells the requests' hooks the outcome: in order for a commit, in
// reverse for a rollback.
func settle(reqs []*request, committed bool) {
	if committed {
		for _, req := range reqs {
			for _, hook := range req.tx.hooks {
				if hook.committed {
					hook.fn()
				}
			}
		}
		return
	}
	for _, req := range slices.Backward(reqs) {
		for _, hook := range slices.Backward(req.tx.hooks) {
			if !hook.committed {
				hook.fn()
			}
		}
	}
}

func fail(reqs []*request, err error) {
	for _, req := range reqs {
		if req.err == nil {
			req.err = err
		}
	}
}

// alone runs fn between two transactions.
func (w *writer) alone(fn func() error) error {
	w.busy.Lock()
	defer w.busy.Unlock()
	if w.isClosed() {
		return ErrClosed
	}
	return fn()
}

func (w *writer) isClosed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.closed
}

// close waits for the transaction in hand and refuses later ones. It reports
// whether the writer was open.
func (w *writer) close() bool {
	w.busy.Lock()
	defer w.busy.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	was := w.closed
	w.closed = true
	return !was
}
