package session

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/decide/config"
	"github.com/postern/postern/internal/decide/policy"
	"github.com/postern/postern/internal/record/store"
)

// What each sealed column is, so that one cannot stand in for another.
const (
	asStep      = "step"
	asText      = "text"
	asArguments = "arguments of "
)

// Arguments is the erasable part of an action: what the log holds only digests of.
type Arguments struct {
	Values  jsontext.Value // exactly as judged and forwarded
	Private jsontext.Value // the decision's inputs that hold values; may be nil
	Doubts  []policy.Doubt // the values that were questioned, and where they came from
}

// A header starts what a row's change column seals.
type header struct {
	weight uint64 // what the row adds to the session's tally
	clock  int64  // later than that of every row that its writer knew of
	writer int64
}

const headerSize = 24

func newWeight() uint64 {
	var random [8]byte
	rand.Read(random[:])
	return binary.BigEndian.Uint64(random[:])
}

func (h header) bytes() []byte {
	b := binary.BigEndian.AppendUint64(make([]byte, 0, headerSize), h.weight)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(h.clock)), uint64(h.writer))
}

func readHeader(b []byte) header {
	return header{binary.BigEndian.Uint64(b), int64(binary.BigEndian.Uint64(b[8:])), int64(binary.BigEndian.Uint64(b[16:]))}
}

// advanceClock sets the session's clock to a later time than it had, and at least t.
func (s *Session) advanceClock(t int64) int64 {
	for {
		was := s.clock.Load()
		if next := max(was+1, t); s.clock.CompareAndSwap(was, next) {
			return next
		}
	}
}

// Row is an encrypted change, ready for a transaction.
type Row struct {
	session *Session
	err     error
	weight  uint64
	taint   bool
	tier    config.Tier

	change, text, receipt, arguments any // []byte or string; nil stores NULL
}

// Row encrypts a change that Update has applied.
func (s *Session) Row(c Change) *Row {
	c.Taint = s.Tightens(Change{Taint: c.Taint}) // once is enough
	facts, texts, err := encode(c, c.Records...)
	h := header{newWeight(), s.advanceClock(time.Now().UnixMicro()), s.writer}
	row := &Row{session: s, err: err, weight: h.weight, taint: c.Taint, tier: c.Tier}
	row.change = s.key.SealJoined([]byte(asStep), slices.Insert(facts, 0, h.bytes())...)
	if len(texts) > 0 {
		row.text = s.key.SealJoined([]byte(asText), texts...)
	}
	return row
}

// With adds the arguments of the action that has the given receipt.
func (r *Row) With(receiptID string, a Arguments) *Row {
	var doubts []byte
	if len(a.Doubts) > 0 && r.err == nil {
		doubts, r.err = json.Marshal(a.Doubts, jsontext.AllowInvalidUTF8(true))
	}
	r.receipt, r.arguments = receiptID, r.session.key.SealJoined([]byte(asArguments+receiptID), framed(a.Values, a.Private, doubts)...)
	return r
}

// Insert stores the row, or returns ErrClosed if the session was closed or
// erased since it was lent. tx must hold the session's lock, whose name is its id.
func (r *Row) Insert(tx *store.Tx) error {
	if r.err != nil {
		return r.err
	}
	s := r.session
	if s.stale.Load() {
		return ErrClosed
	} else if !tx.Holds(s.ID) {
		return errors.New("a session was written without its lock")
	}
	// Rows are numbered by the time, raised where needed to keep the order of commits.
	s.head = max(s.head+1, time.Now().UnixMicro())
	query, args := insertRow, []any{s.ID, s.head, s.writer, r.change, r.text, r.receipt, r.arguments}
	if s.store.db.Shared() {
		query, args = insertSharedRow, append(args, s.epoch)
	}
	if added, err := tx.ExecLikely(1, query, args...); err != nil {
		return err
	} else if added == 0 {
		s.stale.Store(true)
		return ErrClosed
	}
	tx.OnCommit(func() {
		s.tail.Add(1)
		s.unread.Add(1)
		s.known.Add(r.weight)
	})
	return s.tally.Add(tx, r.weight)
}

const (
	intoJournal = `INSERT INTO journal (session, n, writer, change, text, receipt_id, arguments) `
	insertRow   = intoJournal + `VALUES ($1, $2, $3, $4, $5, $6, $7)`
	// Another replica may have added rows, or ended the session.
	insertSharedRow = intoJournal + `SELECT id, GREATEST($2, folded + 1, (SELECT MAX(n) + 1 FROM journal WHERE session = $1)), $3, $4, $5, $6, $7
		FROM sessions WHERE id = $1 AND epoch = $8`
)

// InsertUnlessErased is Insert for a row beside a receipt. The receipt is due
// whatever became of the session; the content of an erased one is not.
func (r *Row) InsertUnlessErased(tx *store.Tx) error {
	if err := r.Insert(tx); !errors.Is(err, ErrClosed) {
		return err
	}
	return nil
}

// Stored notes that the row was committed.
func (r *Row) Stored() {
	s := r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.savedDirt, s.savedTier = s.savedDirt || r.taint, max(s.savedTier, r.tier)
}

// Save applies a change and stores it on its own.
func (s *Session) Save(ctx context.Context, c Change) error { return s.Store(ctx, s.Apply(c)) }

// Store stores, on its own, a change that Update has applied.
func (s *Session) Store(ctx context.Context, c Change) error {
	row := s.Row(c)
	if err := s.store.db.WriteLocking(ctx, store.Written, []string{s.ID}, row.Insert); err != nil {
		return err
	}
	row.Stored()
	return nil
}

// Arguments returns the stored arguments of an action, and false if retention
// or erasure has removed them.
func (st *Store) Arguments(ctx context.Context, receiptID string) (Arguments, bool, error) {
	var wrapped, sealed []byte
	err := st.db.QueryRow(ctx, `SELECT s.content_key, j.arguments FROM journal j JOIN sessions s ON s.id = j.session
		WHERE j.receipt_id = $1 AND j.arguments IS NOT NULL AND j.n > s.pruned ORDER BY j.n DESC LIMIT 1`, receiptID).Scan(&wrapped, &sealed)
	if errors.Is(err, store.ErrNoRows) {
		return Arguments{}, false, nil
	} else if err != nil {
		return Arguments{}, false, err
	}
	key, err := st.key.Unwrap(wrapped)
	if err != nil {
		return Arguments{}, false, err
	}
	plain, err := key.Open(sealed, []byte(asArguments+receiptID))
	if err != nil {
		return Arguments{}, false, err
	}
	parts, err := unpack(plain)
	if err != nil || len(parts) != 3 {
		return Arguments{}, false, ErrDamaged
	}
	a := Arguments{Values: parts[0]}
	if len(parts[1]) > 0 {
		a.Private = parts[1]
	}
	if len(parts[2]) > 0 {
		err = json.Unmarshal(parts[2], &a.Doubts)
	}
	return a, err == nil, err
}
