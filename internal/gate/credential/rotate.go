package credential

import (
	"errors"
	"time"

	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/store"
)

// ending is when a token that was rotated ends, in microseconds since 1970, or
// zero. It is a tally, so putting the token's row back does not revive it.
func (i Issuer) ending(digest string) ledger.Tally { return i.ledger.Tally("token ends", digest) }

// end returns when a token ends, or the zero time.
func (i Issuer) end(q store.Querier, digest string) (time.Time, error) {
	micros, err := i.ending(digest).Read(q)
	if micros == 0 {
		return time.Time{}, err
	}
	return time.UnixMicro(int64(micros)), err
}

// Retire has an agent's or a host's tokens end after overlap, unless they end
// sooner already, and returns their holder. Issue another in the same commit.
func (i Issuer) Retire(tx *store.Tx, kind Kind, name string, overlap time.Duration) (h Holder, err error) {
	holders, err := i.genuine(tx, `kind = $1 AND name = $2`, string(kind), name)
	if err != nil {
		return h, err
	} else if len(holders) == 0 {
		return Find(nil, kind, name)
	}
	now := time.Now()
	for key, holder := range holders {
		end, err := i.end(tx, key)
		if err == nil && (end.IsZero() || end.After(now.Add(overlap))) {
			if end = now.Add(overlap); overlap == 0 {
				end = time.UnixMicro(1) // which is past on every replica's clock
			}
			err = i.ending(key).Set(tx, uint64(end.UnixMicro()))
		}
		if !end.After(now) {
			err = errors.Join(err, tx.Send(`DELETE FROM credentials WHERE digest = $1`, key))
		}
		if h = holder; err != nil {
			return h, err
		}
	}
	return h, i.changes().Add(tx, 1)
}
