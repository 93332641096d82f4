package ledger

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/record/store"
)

// A Tally is a named number that nobody without the master key can change, not
// even by deleting rows or by putting older ones back. It starts at zero, and sums
// wrap around. Sealing a row shows that Postern wrote it; a tally shows that no
// row is missing or out of date.
//
// An addition is sealed into the replica's own head, which the commit writes
// anyway, so it costs no statement and waits for no other replica. When a head
// holds too many, they move to sealed pages. A tally is the sum of its page's
// part and every head's. Each page counts its writes and each head those that it
// made, so a page that was put back or deleted leaves the two totals unequal.
type Tally struct {
	l   *Ledger
	key int64
}

// Tally returns the tally with a name, which is not stored.
func (l *Ledger) Tally(name ...string) Tally { return Tally{l, int64(l.Weigh(name...) >> 1)} }

// Weigh returns a number that stands for a row in a tally. Without the master key
// it cannot be worked out, so no other rows can be found with the same sum.
func (l *Ledger) Weigh(fields ...string) uint64 {
	text := append(make([]byte, 0, 256), "tally"...)
	for _, field := range fields {
		text = append(binary.AppendUvarint(text, uint64(len(field))), field...)
	}
	sum := l.key.Digest(text)
	return binary.BigEndian.Uint64(sum[:])
}

// Add adds to the tally if tx commits.
func (t Tally) Add(tx *store.Tx, n uint64) error {
	if err := t.l.enter(tx); err != nil {
		return err
	}
	h := &t.l.tip.head
	h.Pending = h.Pending.plus(t.key, n)
	return nil
}

// Set is Add for whatever makes the tally n. tx must exclude the tally's other writers.
func (t Tally) Set(tx *store.Tx, n uint64) error {
	now, err := t.Read(tx)
	if err != nil || now == n {
		return err
	}
	return t.Add(tx, n-now)
}

// Read returns the tally. In a transaction it includes that one's additions.
func (t Tally) Read(q store.Querier) (sum uint64, err error) {
	// Nothing may be older than what was known before the query began. Which page
	// that concerns is known only afterwards, so one that seems old is read again.
	floors := t.l.versions.ofHeads()
	for {
		logs, pages, err := t.l.readPages(q, "SELECT page, sealed FROM ledger_tallies WHERE page = (SELECT max(page) FROM ledger_tallies WHERE page <= $1)", t.key)
		if err != nil {
			return 0, err
		}
		page := pages[0]
		newest := t.l.versions.note(page.first, page.version)
		if _, known := floors[page.first]; !known && page.version < newest {
			floors[page.first] = newest
			continue
		}
		if page.version < floors[page.first] || t.key > page.last {
			return 0, errPutBack
		}
		_, inTx := q.(*store.Tx)
		for _, g := range logs {
			if t.l.versions.note(-g.number, g.Version); g.Version < floors[-g.number] {
				return 0, errPutBack
			} else if inTx && g.number == t.l.number {
				g.head = t.l.tip.head
			}
			sum += g.Pending.get(t.key)
		}
		return sum + page.tallies.get(t.key), nil
	}
}

var errPutBack = fmt.Errorf("%w: rows that budgets, sessions and revocations rest on were deleted or put back", ErrAltered)

// Once reports whether this is the first use of a name. tx must exclude its other users.
func (l *Ledger) Once(tx *store.Tx, name ...string) (first bool, err error) {
	t := l.Tally(name...)
	uses, err := t.Read(tx)
	if err != nil || uses != 0 {
		return false, err
	}
	return true, t.Add(tx, 1)
}

// versions is the newest version that this process has seen of each page and,
// under the log's number negated, of each head.
type versions struct {
	mu     sync.Mutex
	newest map[int64]int64
	logs   int64
}

// note takes in a version that was read or written, and returns the row's newest.
func (v *versions) note(row, version int64) int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.newest[row] = max(v.newest[row], version)
	v.logs = max(v.logs, -row)
	return v.newest[row]
}

func (v *versions) ofHeads() map[int64]int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	heads := map[int64]int64{}
	for row := -v.logs; row < 0; row++ {
		heads[row] = v.newest[row]
	}
	return heads
}

// auditTallies refuses a database in which a page is missing, repeated or put back.
func (l *Ledger) auditTallies(ctx context.Context) error {
	var balance int64
	met, repeated := map[int64]bool{}, false // a copy of one page could make up for another's lost writes
	logs, err := l.eachPage(l.db.Reader(ctx), "SELECT page, sealed FROM ledger_tallies", nil, func(page tallyPage) {
		balance += page.version
		repeated, met[page.first] = repeated || met[page.first], true
		l.versions.note(page.first, page.version)
	})
	for _, g := range logs {
		balance -= g.PageWrites
		l.versions.note(-g.number, g.Version)
	}
	if err == nil && (balance != 0 || repeated) {
		return errPutBack
	}
	return err
}

// keepAuditing is for a replica, which does not see every page that others write,
// and may be left with the intents of one that never starts again.
func (l *Ledger) keepAuditing(ctx context.Context) {
	for {
		select {
		case <-time.After(limits.LedgerAudit):
		case <-ctx.Done():
			return
		}
		if err := l.auditTallies(ctx); errors.Is(err, ErrAltered) {
			l.health.altered.Store(&err)
			l.opts.Log.Error("nothing will run", "error", err)
		} else if l.Err() == nil {
			_ = l.auditIntents(ctx) // the next round tries again
		}
	}
}
