package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/limits"
	"github.com/postern/postern/internal/store"
	"github.com/postern/postern/receipt"
)

// ErrBehind is wrapped by Err while the log lacks entries that were anchored.
var ErrBehind = errors.New("entries that were anchored are gone from the log, so Postern will not extend it. " +
	"Put the newer database back or, if an older one was restored on purpose, run `postern receipts resume`")

// An anchor is a folder or URL that keeps copies of checkpoints out of the
// database's reach. Each log has a folder there, with a file for each checkpoint
// and a copy of the newest.
const latestFile = "latest.checkpoint"

// An anchorRecord is the content of Options.AnchorFile, which is itself an
// anchor against the rollback of the database alone.
type anchorRecord struct {
	To          []string `json:"to"`
	Checkpoints []string `json:"checkpoints"`
}

type anchors struct {
	behind  atomic.Pointer[behindError]
	changed chan struct{}
	round   sync.Mutex // one round of anchoring at a time
	local   anchorRecord

	mu     sync.Mutex
	every  time.Duration
	to     []string
	status map[string]AnchorStatus // by anchor
}

// AnchorStatus is how the last copy to one anchor went.
type AnchorStatus struct {
	To    string    `json:"to"` // without a URL's password or query
	Time  time.Time `json:"time,omitzero"`
	Error string    `json:"error,omitzero"`
}

type behindError struct {
	where    string
	anchored receipt.Checkpoint
	have     int64
}

func (e *behindError) Unwrap() error { return ErrBehind }

func (e *behindError) Error() string {
	now := fmt.Sprintf("has %d", e.have)
	if e.have >= e.anchored.Size {
		now = "has different ones"
	}
	return fmt.Sprintf("%s saw %d entries in %s at %s, and the database %s: %v",
		e.where, e.anchored.Size, e.anchored.Log, e.anchored.Time.Format(time.RFC3339), now, ErrBehind)
}

func (a *anchors) halted() error {
	if err := a.behind.Load(); err != nil {
		return err
	}
	return nil
}

func (a *anchors) settings() (time.Duration, []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return cmp.Or(a.every, limits.AnchorEvery), a.to
}

// SetAnchors says how often checkpoints are copied, and to which folders and
// URLs. A change takes effect at once, in the background.
func (l *Ledger) SetAnchors(every time.Duration, to []string) {
	a := &l.anchors
	a.mu.Lock()
	defer a.mu.Unlock()
	same := cmp.Or(every, limits.AnchorEvery) == cmp.Or(a.every, limits.AnchorEvery) && slices.Equal(to, a.to)
	if a.every, a.to = every, slices.Clone(to); !same {
		select {
		case a.changed <- struct{}{}:
		default:
		}
	}
}

// Anchors reports on each anchor.
func (l *Ledger) Anchors() []AnchorStatus {
	a := &l.anchors
	a.mu.Lock()
	defer a.mu.Unlock()
	all := make([]AnchorStatus, len(a.to))
	for i, to := range a.to {
		all[i] = a.status[to]
		all[i].To = anchorAt(to).String()
	}
	return all
}

// recallAnchors checks the log against the anchors of its last process, before
// anything is appended.
func (l *Ledger) recallAnchors(ctx context.Context) error {
	if l.opts.AnchorFile == "" {
		return nil
	}
	data, err := os.ReadFile(l.opts.AnchorFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		err = json.Unmarshal(data, &l.anchors.local)
	}
	for _, signed := range l.anchors.local.Checkpoints {
		if err == nil {
			_, err = l.compare(ctx, l.opts.AnchorFile, []byte(signed))
		}
	}
	if err != nil && !errors.Is(err, ErrBehind) {
		return fmt.Errorf("checking the log against %s: %w", l.opts.AnchorFile, err)
	}
	logs, err := l.logs(ctx)
	l.anchors.to = l.anchors.local.To
	for _, to := range l.anchors.to {
		for _, g := range logs {
			// An anchor that is out of reach is checked before the next copy to it.
			if _, err := l.fetch(ctx, anchorAt(to), g.Log); err != nil {
				l.report(to, err)
				break
			}
		}
	}
	return err
}

// fetch reads a log's newest checkpoint from an anchor and compares it. It
// reports whether the anchor is up to date.
func (l *Ledger) fetch(ctx context.Context, a anchor, log string) (current bool, err error) {
	signed, err := a.get(ctx, path.Base(log), latestFile)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return l.compare(ctx, a.String(), signed)
}

// compare halts the ledger unless the log extends an anchored checkpoint, and
// reports whether it has not grown since. The signature is not checked: the key
// that made it may be among the entries that are gone.
func (l *Ledger) compare(ctx context.Context, where string, signed []byte) (current bool, err error) {
	anchored, err := receipt.ParseCheckpoint(signed)
	if err != nil {
		return false, err
	}
	logs, err := l.logs(ctx)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(logs, func(g log) bool { return anchored.Time.UnixMicro() < g.Resumed }) {
		return false, nil
	}
	behind := &behindError{where: where, anchored: anchored}
	if i := slices.IndexFunc(logs, func(g log) bool { return g.Log == anchored.Log }); i >= 0 {
		behind.have = logs[i].Tree.Size
		if ok, err := l.reader(ctx, logs[i]).extends(anchored.Size, anchored.Root); ok || err != nil {
			return ok && anchored.Size == behind.have, err
		}
	}
	if known := l.anchors.behind.Load(); known == nil || anchored.Time.After(known.anchored.Time) {
		l.anchors.behind.Store(behind)
		l.opts.Log.Error("the log is behind its anchor, so nothing will run", "error", behind)
	}
	return false, behind
}

func (l *Ledger) keepAnchoring(ctx context.Context) {
	for {
		every, _ := l.anchors.settings()
		select {
		case <-time.After(every):
		case <-l.anchors.changed:
		case <-ctx.Done():
			return
		}
		if l.Err() == nil {
			l.anchorOrWarn(ctx)
		}
	}
}

func (l *Ledger) anchorOrWarn(ctx context.Context) {
	if err := l.Anchor(ctx); err != nil && ctx.Err() == nil {
		l.opts.Log.Warn("checkpoints were not anchored", "error", err)
	}
}

// Anchor copies each log's checkpoint to every anchor now. It first reads what
// the anchor holds, so that evidence of a rollback is never overwritten. One
// anchor's failure does not keep the others from their copies.
func (l *Ledger) Anchor(ctx context.Context) error {
	a := &l.anchors
	a.round.Lock()
	defer a.round.Unlock()
	_, to := a.settings()
	signed, err := l.Checkpoints(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, to := range to {
		err := l.copyTo(ctx, anchorAt(to), signed)
		if l.report(to, err); errors.Is(err, ErrBehind) {
			return err
		} else if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", anchorAt(to), err))
		}
	}
	a.local = anchorRecord{To: to}
	for _, checkpoint := range signed {
		a.local.Checkpoints = append(a.local.Checkpoints, string(checkpoint))
	}
	data, err := json.Marshal(a.local)
	if err == nil && l.opts.AnchorFile != "" {
		err = home.WriteFile(l.opts.AnchorFile, data, 0o600)
	}
	return errors.Join(append(errs, err)...)
}

func (l *Ledger) copyTo(ctx context.Context, a anchor, signed [][]byte) error {
	for _, checkpoint := range signed {
		c, err := receipt.ParseCheckpoint(checkpoint)
		if err != nil {
			return err
		}
		if current, err := l.fetch(ctx, a, c.Log); err != nil {
			return err
		} else if current {
			continue
		}
		dated := fmt.Sprintf("%s-%d.checkpoint", c.Time.Format("20060102T150405.000000Z"), c.Size)
		for _, file := range []string{dated, latestFile} {
			if err := a.put(ctx, path.Base(c.Log), file, checkpoint); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Ledger) report(to string, err error) {
	a := &l.anchors
	a.mu.Lock()
	defer a.mu.Unlock()
	status := AnchorStatus{Time: l.opts.Now().UTC()}
	if err != nil {
		status = AnchorStatus{Time: a.status[to].Time, Error: err.Error()}
	}
	if a.status == nil {
		a.status = map[string]AnchorStatus{}
	}
	a.status[to] = status
}

// Abandoned returns the newest anchored checkpoint that the log does not
// extend, if there is one.
func (l *Ledger) Abandoned() (receipt.Checkpoint, bool) {
	if behind := l.anchors.behind.Load(); behind != nil {
		return behind.anchored, true
	}
	return receipt.Checkpoint{}, false
}

// Resume goes on after a deliberate restore. It appends e, the operator's signed
// event that says so, and from then on ignores the checkpoints anchored before.
// They stay where they are, and the log never again verifies against those that
// it does not extend. with is as for Append.
func (l *Ledger) Resume(ctx context.Context, e *receipt.Entry, with func(*store.Tx) error) error {
	l.anchors.round.Lock()
	defer l.anchors.round.Unlock()
	abandoned, _ := l.Abandoned()
	cut := max(l.opts.Now().UnixMicro(), abandoned.Time.UnixMicro()+1)
	err := l.db.Write(ctx, store.Synced, func(tx *store.Tx) error {
		if _, err := l.changeHeads(tx, func(h *head) { h.Resumed, h.Time = cut, max(h.Time, cut) }); err != nil {
			return err
		}
		if err := l.add(tx, e); err != nil || with == nil {
			return err
		}
		return with(tx)
	})
	// No call may start before this, or its intent would be taken for a left-over.
	if err == nil && !l.recovered.Load() {
		err = l.recoverOwn(ctx)
	}
	if err != nil {
		return err
	}
	l.recovered.Store(true)
	l.anchors.behind.Store(nil)
	return l.noted(l.mend(ctx))
}
