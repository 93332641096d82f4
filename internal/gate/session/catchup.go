package session

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/record/store"
)

// noTexts is the row after which there are none.
const noTexts = math.MaxInt64

// A step is a journal row that has been read.
type step struct {
	header
	n int64
	Change
}

// catchUp applies the rows that other copies of the session have stored and this
// one has not seen, and their texts after row textsFrom.
func (s *Session) catchUp(q store.Querier, textsFrom int64) error {
	s.mu.Lock()
	from := s.read
	s.mu.Unlock()
	want, err := s.tally.Read(q)
	if err != nil {
		return err
	}
	if s.unread.Load() < limits.JournalUnread && want == s.known.Load() && s.loaded {
		return nil
	}
	steps, to, err := s.stepsAfter(q, from, want)
	if err != nil {
		return err
	}
	s.tail.Add(int64(len(steps)))
	// The order of rows is not believed, and that of plans and refusals matters.
	slices.SortFunc(steps, func(a, b step) int { return cmp.Compare(a.clock, b.clock) })
	if textsFrom < to.row && (len(steps) > 0 || !s.loaded) {
		texts, err := s.textsBetween(q, textsFrom, to.row)
		if err != nil {
			return err
		}
		steps = append(steps, texts...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range steps {
		if s.read == from || c.n > s.read.row { // another call may have caught up meanwhile
			s.foreign++
			s.known.Add(c.weight)
			s.advanceClock(c.clock)
			s.state.apply(c.Change)
			s.savedDirt, s.savedTier = s.savedDirt || c.Taint, max(s.savedTier, c.Tier)
		}
	}
	if to.row > s.read.row {
		s.read = to
	}
	return nil
}

// stepsAfter reads rows until they add up to the tally, and returns those of other
// copies, without their texts. Any further rows were stored since the tally was read.
func (s *Session) stepsAfter(q store.Querier, at position, tally uint64) (steps []step, to position, err error) {
	if to = at; at.sum == tally {
		return nil, to, nil
	}
	rows, err := q.Query(`SELECT n, change FROM journal WHERE session = $1 AND n > $2 ORDER BY n`, s.ID, at.row)
	if err != nil {
		return nil, to, err
	}
	defer rows.Close()
	_, inTx := q.(*store.Tx)
	for at.sum != tally && rows.Next() {
		var sealed []byte
		if err := rows.Scan(&at.row, &sealed); err != nil {
			return nil, to, err
		}
		plain, err := s.Unseal(sealed, asStep)
		if err != nil {
			return nil, to, ErrDamaged
		}
		c := step{header: readHeader(plain), n: at.row}
		if at.sum += c.weight; c.writer != s.writer {
			if c.Records, err = decodeFacts(plain[headerSize:], &c.Change); err != nil {
				return nil, to, err
			}
			steps, to = append(steps, c), at
		} else if !inTx { // where a row of this copy's may yet be undone
			to = at
			s.unread.Store(0)
		}
	}
	if err = rows.Err(); err == nil && at.sum != tally {
		err = ErrDamaged
	}
	return steps, to, err
}

// textsBetween reads the newest texts that other copies stored in rows after
// from and up to through, oldest first. The index notices any that are missing.
func (s *Session) textsBetween(q store.Querier, from, through int64) (steps []step, err error) {
	rows, err := q.Query(`SELECT n, text FROM journal WHERE session = $1 AND n > $2 AND n <= $3 AND writer <> $4 AND text IS NOT NULL
		ORDER BY n DESC LIMIT $5`, s.ID, from, through, s.writer, int64(limits.JournalTexts))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	texts := s.newTextReader()
	for size := 0; size < limits.JournalTextBytes && rows.Next(); {
		var c step
		var sealed []byte
		if err := rows.Scan(&c.n, &sealed); err != nil {
			return nil, err
		}
		if c.Records, err = texts(sealed); err != nil {
			return nil, err
		}
		steps, size = append(steps, c), size+len(sealed)
	}
	slices.Reverse(steps)
	return steps, rows.Err()
}

// refresh brings a cached session up to date with what other replicas stored.
// It returns ErrClosed if this copy must be replaced.
func (s *Session) refresh(q store.Querier) error {
	s.mu.Lock()
	// Until a decision has searched the stored texts, new ones are left for the first that does.
	textsFrom := int64(noTexts)
	if s.archive.used() {
		textsFrom = s.read.row
	}
	s.mu.Unlock()
	err := s.catchUp(q, textsFrom)
	if errors.Is(err, ErrDamaged) { // loading it again tells damage from a close, an erasure or pruning
		s.stale.Store(true)
		return ErrClosed
	}
	return err
}

// shareRefresh is refresh for a call that arrives. Those that arrive during one share the next.
func (s *Session) shareRefresh(q store.Querier) error {
	begun := s.refreshes.Load()
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	if s.refreshed > begun {
		return nil
	}
	number := s.refreshes.Add(1)
	err := s.refresh(q)
	if err == nil {
		s.refreshed = number
	}
	return err
}
