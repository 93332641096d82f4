package credential

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/secret"
	"github.com/postern/postern/internal/record/store"
)

// A Verifier checks a token that an identity provider issued. It returns whom
// the policy takes it for, without a session, and until when that holds. An error
// that wraps ErrUnknown refuses the token; any other means that it could not be checked.
type Verifier func(ctx context.Context, token string) (Holder, time.Time, error)

// Federated reports whether a token has the form of an identity provider's.
// Postern's own have no dot.
func Federated(token string) bool { return strings.Count(token, ".") == 2 }

// Checker looks tokens up, and remembers the good ones.
type Checker struct {
	db     *store.DB
	issuer Issuer

	mu     sync.RWMutex
	verify Verifier
	known  map[string]checked // by digest
	era    int                // counts Forget, so that a slower lookup cannot undo it

	// Sync's own: the issuer's count of changes, and the time, when it last forgot.
	changes uint64
	forgot  time.Time
}

type checked struct {
	Holder
	expiry time.Time // zero for a token of Postern's own, until it is rotated
}

// NewChecker returns a Checker of the tokens in db.
func NewChecker(db *store.DB, log *ledger.Ledger, master *secret.Key) *Checker {
	return &Checker{db: db, issuer: NewIssuer(master, log), known: map[string]checked{}}
}

// Check returns the token's holder, or an error that wraps ErrUnknown.
func (c *Checker) Check(ctx context.Context, token string) (_ Holder, err error) {
	key := digest(token)
	c.mu.RLock()
	found, ok := c.known[key]
	era, verify := c.era, c.verify
	c.mu.RUnlock()
	if ok && (found.expiry.IsZero() || time.Now().Before(found.expiry)) {
		return found.Holder, nil
	}
	if verify != nil && Federated(token) {
		found, err = c.federated(ctx, verify, token)
	} else {
		found, err = c.own(ctx, key)
	}
	if err != nil {
		return Holder{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.known) >= limits.CachedCredentials {
		clear(c.known)
	}
	if c.era == era {
		c.known[key] = found
	}
	return found.Holder, nil
}

func (c *Checker) own(ctx context.Context, digest string) (checked, error) {
	holders, err := c.issuer.genuine(c.db.Reader(ctx), `digest = $1`, digest)
	h, ok := holders[digest]
	if err == nil && !ok {
		err = ErrUnknown
	}
	if err != nil || h.Kind == Session {
		return checked{Holder: h}, err
	}
	end, err := c.issuer.end(c.db.Reader(ctx), digest)
	if err == nil && !end.IsZero() && !time.Now().Before(end) {
		err = fmt.Errorf("%w: it was rotated", ErrUnknown)
	}
	return checked{h, end}, err
}

// federated lets a verified token stand only for a holder that exists in the
// workspace, so that removing the holder ends these tokens too.
func (c *Checker) federated(ctx context.Context, verify Verifier, token string) (found checked, err error) {
	if found.Holder, found.expiry, err = verify(ctx, token); err != nil {
		return found, err
	}
	holders, err := c.issuer.genuine(c.db.Reader(ctx), `kind = $1 AND name = $2 AND workspace = $3`, string(found.Kind), found.Name, found.Workspace)
	if err == nil && len(holders) == 0 {
		err = fmt.Errorf("%w: workspace %s has no %s named %s", ErrUnknown, found.Workspace, found.Kind, found.Name)
	}
	for _, h := range holders { // an agent's tokens all have its one session
		found.Session = h.Session
	}
	return found, err
}

// Federate has verify check identity providers' tokens from now on, in place of
// any earlier Verifier and what it said.
func (c *Checker) Federate(verify Verifier) {
	c.mu.Lock()
	c.verify = verify
	c.mu.Unlock()
	c.Forget()
}

// Sync is Forget if any replica has revoked, rotated or moved an agent's or a host's
// token since the last Sync. The end of a session does not count. It also forgets
// now and then, since a row may have been put back just while it was looked up.
// Do not call it concurrently.
func (c *Checker) Sync(ctx context.Context) error {
	n, err := c.issuer.changes().Read(c.db.Reader(ctx))
	if err == nil && (n != c.changes || time.Since(c.forgot) > limits.FleetTokens) {
		c.changes, c.forgot = n, time.Now()
		c.Forget()
	}
	return err
}

// Forget drops what was remembered, so that a revocation takes effect.
func (c *Checker) Forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.era++
	clear(c.known)
}
