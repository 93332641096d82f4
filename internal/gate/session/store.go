package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/time/rate"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/decide/origin"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/secret"
	"github.com/postern/postern/internal/record/store"
)

// Store keeps sessions, the recently used ones in memory.
type Store struct {
	db     *store.DB
	ledger *ledger.Ledger
	key    *secret.Key // wraps each session's own key
	writer int64       // tells this process's endings from other replicas'

	mu     sync.Mutex
	cached map[string]*slot
	clock  int64
}

// slot is a session in the cache, which may still be loading.
type slot struct {
	Session
	ready chan struct{}
	err   error
}

// NewStore returns the sessions in db.
func NewStore(db *store.DB, log *ledger.Ledger, master *secret.Key) *Store {
	return &Store{db: db, ledger: log, key: master.Derive("session keys"), writer: newWriter(), cached: map[string]*slot{}}
}

func newWriter() int64 { return mathrand.Int64() }

// NewID returns an identifier for a session.
func NewID() string { return "s-" + strings.ToLower(rand.Text()[:16]) }

// Create stores a new session with its facts and its first change. A plain
// agent's session is tainted from the start: Postern cannot see what else the
// model has read.
func (st *Store) Create(tx *store.Tx, info Info, facts map[string]jsontext.Value, first Change) error {
	s := state{Facts: facts, Tainted: info.Host == "", Calls: map[string]int64{}, origin: origin.New()}
	s.apply(first)
	return st.insert(tx, info, &s)
}

// Succeed stores the session that replaces a plain agent's. It has the old one's
// facts, and goes on with those of its budgets that renew by time.
func (st *Store) Succeed(tx *store.Tx, oldID string, info Info) error {
	r, err := readStored(tx, oldID)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	var old state
	if _, _, facts, err := r.open(st.key); err == nil { // a damaged one can be replaced too
		old, _ = decodeSnapshot(facts)
	}
	lineage, err := st.readLineage(tx, oldID)
	if err != nil {
		return err
	}
	lineage = cmp.Or(lineage, old.Lineage, oldID)
	return errors.Join(st.keepLineage(tx, info.ID, lineage),
		st.insert(tx, info, &state{Facts: old.Facts, Lineage: lineage, Tainted: true, origin: origin.New()}))
}

func (st *Store) insert(tx *store.Tx, info Info, s *state) error {
	facts, err := s.encodeSnapshot()
	if err != nil {
		return err
	}
	r, key, weight := stored{Info: info}, secret.NewKey(), newWeight()
	r.seal(key, weight, facts)
	return errors.Join(st.tally(info.ID).Add(tx, weight),
		tx.Send(`INSERT INTO sessions (id, workspace, agent, host, peer, channel, content_key, snapshot, folded, epoch, opened_at, closed_at, erased_at)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0, 0, $9, 0, 0)`,
			info.ID, info.Workspace, info.Agent, info.Host, info.Peer, string(info.Channel), st.key.Wrap(key), r.snapshot, info.OpenedAt.UnixMicro()))
}

// Get lends a session, open or closed.
func (st *Store) Get(ctx context.Context, id string) (*Session, error) {
	st.mu.Lock()
	entry, found := st.cached[id]
	if !found || entry.stale.Load() {
		st.evict()
		entry, found = &slot{ready: make(chan struct{})}, false
		entry.store, entry.writer, entry.notes = st, newWriter(), rate.NewLimiter(limits.NoteRate, limits.NoteBurst)
		st.cached[id] = entry
	}
	st.clock++
	entry.users, entry.used = entry.users+1, st.clock
	st.mu.Unlock()

	s := &entry.Session
	if !found {
		if entry.err = s.load(st.db.Reader(context.WithoutCancel(ctx)), id, true); entry.err != nil {
			s.stale.Store(true)
		}
		close(entry.ready)
	}
	<-entry.ready
	err := entry.err
	if err == nil && found && st.db.Shared() {
		err = s.shareRefresh(st.db.Reader(ctx))
	}
	if err != nil {
		s.Release()
		if errors.Is(err, ErrClosed) {
			return st.Get(ctx, id)
		}
		return nil, err
	}
	return s, nil
}

// Release ends the loan.
func (s *Session) Release() {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.users--
}

// evict drops the longest-idle sessions until the cache has room for one more.
func (st *Store) evict() {
	for {
		oldest, used, size := "", int64(math.MaxInt64), int64(0)
		for id, entry := range st.cached {
			if size += entry.size.Load(); entry.users == 0 && entry.used < used {
				oldest, used = id, entry.used
			}
		}
		if used == math.MaxInt64 || len(st.cached) < limits.CachedSessions && size <= limits.CachedSessionBytes {
			return
		}
		delete(st.cached, oldest)
	}
}

// drop retires the cached copy of a session that tx is closing or erasing: at
// once, so that no later write in the same commit adds to it, and again at
// its end, in case it was read back in between.
func (st *Store) drop(tx *store.Tx, id string) {
	retire := func() {
		st.mu.Lock()
		defer st.mu.Unlock()
		if entry := st.cached[id]; entry != nil {
			entry.stale.Store(true)
			delete(st.cached, id)
		}
	}
	retire()
	tx.OnCommit(retire)
	tx.OnRollback(retire)
}

const infoColumns = `id, workspace, agent, host, peer, channel, opened_at, closed_at`

func (i *Info) scan(scan func(...any) error, more ...any) error {
	var channel string
	var opened, closed int64
	err := scan(append([]any{&i.ID, &i.Workspace, &i.Agent, &i.Host, &i.Peer, &channel, &opened, &closed}, more...)...)
	if errors.Is(err, store.ErrNoRows) {
		return ErrNotFound
	}
	i.Channel, i.OpenedAt = policy.Channel(channel), time.UnixMicro(opened).UTC()
	if closed != 0 {
		i.ClosedAt = time.UnixMicro(closed).UTC()
	}
	return err
}

// Filter chooses sessions. An empty field matches all.
type Filter struct {
	Workspace, Host, Peer string
	Open                  bool
	Limit                 int64 // 0: no limit
}

// List returns sessions, newest first.
func (st *Store) List(ctx context.Context, f Filter) ([]Info, error) {
	query := `SELECT ` + infoColumns + ` FROM sessions WHERE ($1 = '' OR workspace = $1) AND ($2 = '' OR host = $2) AND ($3 = '' OR peer = $3)`
	if f.Open {
		query += ` AND closed_at = 0`
	}
	if f.Limit == 0 {
		f.Limit = math.MaxInt64
	}
	rows, err := st.db.Query(ctx, query+` ORDER BY opened_at DESC LIMIT $4`, f.Workspace, f.Host, f.Peer, f.Limit)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var infos []Info
	for rows.Next() {
		var info Info
		if err := info.scan(rows.Scan); err != nil {
			return nil, err
		}
		infos = append(infos, info)
	}
	return infos, rows.Err()
}

// Info returns a session's fixed part without reading its state.
func (st *Store) Info(ctx context.Context, id string) (info Info, err error) {
	err = info.scan(st.db.QueryRow(ctx, `SELECT `+infoColumns+` FROM sessions WHERE id = $1`, id).Scan)
	return info, err
}

// CloseLocks returns the locks that a transaction needs to Close a session.
func CloseLocks(id string) []string { return []string{id, "session endings"} }

// Close ends a session. Its content stays until retention or erasure.
func (st *Store) Close(tx *store.Tx, id string, now time.Time) error {
	st.drop(tx, id)
	r, err := readStored(tx, id)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	key, sum, facts, damage := r.open(st.key)
	if damage == nil && !r.ClosedAt.IsZero() {
		return nil
	}
	// Even a row that is missing or changed now must be of no use when it is put back.
	weight := newWeight()
	if r.ClosedAt, r.epoch = cmp.Or(r.ClosedAt, now), r.epoch+1; damage == nil {
		r.seal(key, sum+weight, facts)
	}
	return errors.Join(st.tally(id).Add(tx, weight), st.announce(tx, id, 0),
		tx.Send(`UPDATE sessions SET closed_at = $1, epoch = $2, snapshot = $3 WHERE id = $4`, r.ClosedAt.UnixMicro(), r.epoch, append([]byte{}, r.snapshot...), id))
}
