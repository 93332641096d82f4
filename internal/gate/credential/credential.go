// Package credential issues and checks the bearer tokens of the agent's door.
// An Issuer stores only a token's digest; a Checker turns a token back into its
// Holder. No token here opens anything on the person's side.
package credential

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/record/store"
)

// Kind says what a token is good for.
type Kind string

// The kinds of token.
const (
	Agent   Kind = "agent"   // a plain client: its one session
	Host    Kind = "host"    // a team's application: opens sessions
	Session Kind = "session" // one session that a host opened
)

// ErrUnknown is returned for a token that was never issued, or was revoked.
var ErrUnknown = errors.New("unknown or revoked token")

// Holder is whoever a token was issued to.
type Holder struct {
	Kind      Kind   `json:"kind"`
	Workspace string `json:"workspace"`
	Name      string `json:"name"`
	Session   string `json:"session,omitempty"`
}

// Prefix starts each token of a kind. It lets redactors and secret scanners recognise one.
func (k Kind) Prefix() string { return "postern_" + string(k) + "_" }

// NewToken returns a token of 130 random bits.
func NewToken(kind Kind) string { return kind.Prefix() + rand.Text() }

func digest(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// IssueSession makes token stand for one session that a host opened.
func (c *Checker) IssueSession(tx *store.Tx, token, workspace, host, session string, now time.Time) error {
	return c.issuer.Issue(tx, token, Holder{Session, workspace, host, session}, now)
}

// Revoke ends every token of an agent or a host, and those of the host's
// sessions, even if their rows are put back. Call Forget once it has committed.
func (c *Checker) Revoke(tx *store.Tx, h Holder) (err error) {
	kinds := []Kind{h.Kind}
	if h.Kind == Host {
		kinds = append(kinds, Session)
	}
	for _, h.Kind = range kinds {
		err = errors.Join(err, c.issuer.revocations(h).Add(tx, 1), tx.Send(`DELETE FROM credentials WHERE kind = $1 AND name = $2`, string(h.Kind), h.Name))
	}
	return errors.Join(err, c.issuer.changes().Add(tx, 1))
}

// Taken reports whether an agent or a host has the name.
func Taken(tx *store.Tx, name string) (bool, error) {
	var n int64
	err := tx.QueryRow(`SELECT COUNT(*) FROM credentials WHERE kind IN ('agent', 'host') AND name = $1`, name).Scan(&n)
	return n > 0, err
}

// RevokeSession ends the tokens of one session that a host opened.
func RevokeSession(tx *store.Tx, session string) error {
	return tx.Send(`DELETE FROM credentials WHERE kind = 'session' AND session = $1`, session)
}

// Find returns the agent or host among holders that has a name.
func Find(holders []Holder, kind Kind, name string) (Holder, error) {
	for _, h := range holders {
		if h.Name == name {
			return h, nil
		}
	}
	return Holder{}, fmt.Errorf("there is no %s named %q: `postern %[1]s list` shows them", kind, name)
}

// List returns the agents or the hosts, by name.
func List(ctx context.Context, db *store.DB, kind Kind) ([]Holder, error) {
	rows, err := db.Query(ctx, `SELECT DISTINCT workspace, name, session FROM credentials WHERE kind = $1 ORDER BY name`, string(kind))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var holders []Holder
	for rows.Next() {
		h := Holder{Kind: kind}
		if err := rows.Scan(&h.Workspace, &h.Name, &h.Session); err != nil {
			return nil, err
		}
		holders = append(holders, h)
	}
	return holders, rows.Err()
}
