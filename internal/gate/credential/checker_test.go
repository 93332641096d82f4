package credential

import (
	"errors"
	"testing"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/secret"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/internal/record/store/storetest"
)

func TestATokenWhoseRowHasGoneIsNotRememberedForLong(t *testing.T) {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	ctx, db, key, token := t.Context(), storetest.Open(t), secret.NewKey(), NewToken(Host)
	log, err := ledger.Open(ctx, db, key, ledger.Options{})
	must(err)
	defer log.Close()
	c := NewChecker(db, log, key)
	check := func() error {
		must(c.Sync(ctx))
		_, err := c.Check(ctx, token)
		return err
	}
	must(db.Write(ctx, store.Written, func(tx *store.Tx) error {
		return c.issuer.Issue(tx, token, Holder{Kind: Host, Name: "app"}, time.Now())
	}))
	must(check())
	must(db.Write(ctx, store.Written, func(tx *store.Tx) error { return tx.Send("DELETE FROM credentials") }))
	c.forgot = c.forgot.Add(-limits.FleetTokens - time.Second)
	if err := check(); !errors.Is(err, ErrUnknown) {
		t.Error(err)
	}
}
