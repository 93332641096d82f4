package credential

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/secret"
	"github.com/postern/postern/internal/record/store"
)

// An Issuer makes tokens. It takes the master key, which the gate is not given.
type Issuer struct {
	key    *secret.Key
	ledger *ledger.Ledger
}

// NewIssuer returns an installation's Issuer.
func NewIssuer(master *secret.Key, log *ledger.Ledger) Issuer {
	return Issuer{master.Derive("credentials"), log}
}

// revocations counts how often the tokens under a holder's name have been revoked.
func (i Issuer) revocations(h Holder) ledger.Tally {
	return i.ledger.Tally("revoked", string(h.Kind), h.Name)
}

// changes counts the revocations, rotations and moves, for the other replicas.
func (i Issuer) changes() ledger.Tally { return i.ledger.Tally("credentials changed") }

// mac ties a token's digest to its holder until the next revocation, so that
// someone who can write the database cannot make, change or revive a credential.
func (i Issuer) mac(q store.Querier, digest string, h Holder) ([]byte, error) {
	fields := []string{digest, string(h.Kind), h.Workspace, h.Name, h.Session}
	revoked, err := i.revocations(h).Read(q)
	if revoked != 0 {
		fields = append(fields, strconv.FormatUint(revoked, 10))
	}
	sum := i.key.Digest(fmt.Appendf(nil, "%q", fields))
	return sum[:], err
}

// Issue makes token stand for h.
func (i Issuer) Issue(tx *store.Tx, token string, h Holder, now time.Time) error {
	key := digest(token)
	mac, err := i.mac(tx, key, h)
	if err != nil {
		return err
	}
	return tx.Send(`INSERT INTO credentials (digest, kind, workspace, name, session, mac, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		key, string(h.Kind), h.Workspace, h.Name, h.Session, mac, now.UnixMicro())
}

// Move points an agent's tokens at another session.
func (i Issuer) Move(tx *store.Tx, from, to string) error {
	holders, err := i.genuine(tx, `kind = 'agent' AND session = $1`, from)
	for key, h := range holders {
		h.Session = to
		mac, err := i.mac(tx, key, h)
		if err == nil {
			err = tx.Send(`UPDATE credentials SET session = $1, mac = $2 WHERE digest = $3`, to, mac, key)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(err, i.changes().Add(tx, 1))
}

// genuine reads the holders of the rows that meet a condition, by digest, leaving
// out those that Postern did not write or has revoked.
func (i Issuer) genuine(q store.Querier, where string, args ...any) (map[string]Holder, error) {
	holders, macs := map[string]Holder{}, map[string][]byte{}
	rows, err := q.Query(`SELECT digest, kind, workspace, name, session, mac FROM credentials WHERE `+where, args...)
	if err := store.Each(rows, err, func() error {
		var digest string
		var h Holder
		var mac []byte
		err := rows.Scan(&digest, &h.Kind, &h.Workspace, &h.Name, &h.Session, &mac)
		holders[digest], macs[digest] = h, mac
		return err
	}); err != nil {
		return nil, err
	}
	for digest, h := range holders {
		want, err := i.mac(q, digest, h)
		if err != nil {
			return nil, err
		} else if !hmac.Equal(macs[digest], want) {
			delete(holders, digest)
		}
	}
	return holders, nil
}
