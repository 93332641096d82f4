package session

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strconv"

	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/store"
)

// A session's lineage is also spelt out in tallies, eight bytes to each. So whoever
// damages the session's rows does not get its budgets refilled by the reset that follows.
type spelling [3 * 8]byte // an id has 18 bytes

func (st *Store) lineagePart(id string, at int) ledger.Tally {
	return st.ledger.Tally("lineage", id, strconv.Itoa(at))
}

// keepLineage records the lineage of a new session.
func (st *Store) keepLineage(tx *store.Tx, id, lineage string) (err error) {
	var s spelling
	copy(s[:], lineage)
	for at := 0; at < len(s); at += 8 {
		err = errors.Join(err, st.lineagePart(id, at).Add(tx, binary.BigEndian.Uint64(s[at:])))
	}
	return err
}

// readLineage returns what keepLineage was given for a session, or "".
func (st *Store) readLineage(tx *store.Tx, id string) (string, error) {
	var s spelling
	for at := 0; at < len(s); at += 8 {
		part, err := st.lineagePart(id, at).Read(tx)
		if err != nil {
			return "", err
		}
		binary.BigEndian.PutUint64(s[at:], part)
	}
	return string(bytes.TrimRight(s[:], "\x00")), nil
}
