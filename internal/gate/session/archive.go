package session

import (
	"context"
	"encoding/binary"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/decide/origin"
)

// archive lets the origin index read the session's stored texts. The index counts
// them against its facts, so all that is needed here is that none counts twice. It
// is used under the session's mutex.
type archive struct {
	session *Session
	rows    map[uint64]int64 // where each sealed text was first met, by the start of its nonce
	last    int64            // the last of those rows
}

// read is an [origin.Archive].
func (a *archive) read(after int64, yield func(row int64, texts []origin.Text) bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), limits.ArchiveWait)
	defer cancel()
	for more := true; more; {
		var err error
		if after, more, err = a.readPage(ctx, after, yield); err != nil {
			return err
		}
	}
	return nil
}

func (a *archive) readPage(ctx context.Context, after int64, yield func(int64, []origin.Text) bool) (row int64, more bool, err error) {
	s := a.session
	rows, err := s.store.db.Query(ctx, `SELECT n, writer, text FROM journal WHERE session = $1 AND n > $2 AND n > (SELECT pruned FROM sessions WHERE id = $1)
		AND text IS NOT NULL ORDER BY n LIMIT $3`, s.ID, after, int64(limits.ArchivePage))
	if err != nil {
		return 0, false, err
	}
	defer rows.Close()
	open, n := s.newTextReader(), 0
	for ; rows.Next(); n++ {
		var writer int64
		var sealed []byte
		if err := rows.Scan(&row, &writer, &sealed); err != nil {
			return 0, false, err
		} else if row > s.read.row && writer != s.writer { // another replica's, and not applied yet
			return row, false, nil
		}
		records, err := open(sealed)
		if err != nil {
			return 0, false, err
		} else if !a.belongs(binary.BigEndian.Uint64(sealed), row) {
			continue
		}
		texts := make([]origin.Text, len(records))
		for i, r := range records {
			texts[i] = r.Text
		}
		if !yield(row, texts) {
			return row, false, nil
		}
	}
	return row, n == limits.ArchivePage, rows.Err()
}

// belongs reports whether a sealed text is new in a new row, or still in its old one.
func (a *archive) belongs(nonce uint64, row int64) bool {
	if first, met := a.rows[nonce]; met || row <= a.last || len(a.rows) == limits.ArchiveRows {
		return met && first == row
	}
	if a.rows == nil {
		a.rows = map[uint64]int64{}
	}
	a.rows[nonce], a.last = row, row
	return true
}

func (a *archive) used() bool { return len(a.rows) > 0 }

// size estimates the bytes of memory that it holds.
func (a *archive) size() int { return 32 * len(a.rows) }
