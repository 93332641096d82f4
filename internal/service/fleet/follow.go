package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/base/home"
	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/gate/grant"
	"github.com/postern/postern/internal/person/operator"
)

// erasedFile holds the number of the last erasure that this replica has applied
// to its own folder, so that it catches up on those that it was down for.
const erasedFile = "fleet.erased"

// A Follower keeps one replica in step with its fleet.
type Follower struct {
	desk    *operator.Desk
	synced  atomic.Pointer[time.Time] // when the last complete sync began
	stop    context.CancelFunc
	workers sync.WaitGroup
	shared  int64 // the control entries that the master key's copies reflect; upkeep's own

	turn    chan struct{} // held during a sync; guards the rest
	ending  int64         // the last session.Ending seen
	digest  []byte        // of the secrets' table
	secrets map[string]string
}

// Follow brings a replica up to date, and keeps it so until Close.
func Follow(ctx context.Context, desk *operator.Desk, m Member) (*Follower, error) {
	f := &Follower{desk: desk, turn: make(chan struct{}, 1)}
	f.synced.Store(&time.Time{})
	if err := f.recallErasures(ctx); err != nil {
		return nil, err
	}
	if err := desk.Grants.Share(ctx, desk.DB, desk.Key, m.Replica, &desk.Authority.Roster); err != nil {
		return nil, err
	}
	if err := f.catchUp(ctx, 0); err != nil {
		return nil, err
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	f.stop = stop
	// Apart, so that waiting for a turn to write never holds up reading.
	f.workers.Go(func() { f.repeat(background, func(ctx context.Context) error { return f.catchUp(ctx, 0) }) })
	f.workers.Go(func() { f.repeat(background, f.upkeep) })
	return f, nil
}

// Close stops following, and ends the grants that this replica issued.
func (f *Follower) Close() {
	f.stop()
	f.workers.Wait()
	// A command may have changed something since the last round.
	ctx := context.Background()
	err := f.catchUp(ctx, 0)
	if err == nil {
		err = errors.Join(f.upkeep(ctx), f.desk.Grants.Leave(ctx))
	}
	if err != nil { // the next Follow does it all again
		f.desk.Log.Warn("left the fleet without a last sync", "error", err)
	}
}

// Current returns nil once this replica has taken in all that the fleet did
// until limits.FleetStale ago. After an error nothing may be decided. While the
// replica keeps up it does no I/O.
func (f *Follower) Current(ctx context.Context) error {
	if f.syncedSince(time.Now().Add(-limits.FleetStale)) {
		return nil
	}
	return f.catchUp(context.WithoutCancel(ctx), limits.FleetStale)
}

// syncedSince asks both clocks: one can be set back, and the other stops while
// the machine is suspended.
func (f *Follower) syncedSince(t time.Time) bool {
	began := *f.synced.Load()
	return began.After(t) && began.Round(0).After(t)
}

// catchUp syncs, unless by its turn a sync has begun that is recent enough.
func (f *Follower) catchUp(ctx context.Context, age time.Duration) (err error) {
	oldest := time.Now().Add(-age)
	ctx, cancel := context.WithTimeout(ctx, limits.FleetWait)
	defer cancel()
	select {
	case f.turn <- struct{}{}:
		if !f.syncedSince(oldest) {
			err = f.sync(ctx)
		}
		<-f.turn
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("this replica cannot keep up with its fleet: %w", err)
	}
	return nil
}

func (f *Follower) sync(ctx context.Context) error {
	began := time.Now()
	// Secrets come before the policy that names them, and people before their grants.
	for _, step := range []func(context.Context) error{f.syncSecrets, f.desk.Authority.Refresh, f.syncSessions, f.desk.Credentials.Sync, f.syncGrants} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	f.synced.Store(&began)
	return nil
}

func (f *Follower) syncSecrets(ctx context.Context) error {
	d := f.desk
	var digest []byte
	err := d.DB.QueryRow(ctx, `SELECT sha256(string_agg(sealed, ''::bytea ORDER BY kind, name)) FROM secrets`).Scan(&digest)
	if err != nil || bytes.Equal(digest, f.digest) {
		return err
	}
	if err := d.Secrets.Reload(ctx); err != nil {
		return err
	}
	now := map[string]string{}
	for _, info := range d.Secrets.List() {
		now[info.Name], _ = d.Secrets.Get(info.Name)
		if _, had := f.secrets[info.Name]; !had {
			d.RetireUsers(info.Name) // they may be backing off for the lack of it
		}
	}
	for name, was := range f.secrets {
		if now[name] != was {
			d.RetireUsers(name)
		}
	}
	f.digest, f.secrets = digest, now
	return nil
}

// syncSessions does here what a session's close or erasure did on another replica.
func (f *Follower) syncSessions(ctx context.Context) error {
	d := f.desk
	endings, err := d.Sessions.Endings(ctx, f.ending)
	if err != nil || len(endings) == 0 {
		return err
	}
	defer d.Requests.Wake()
	d.Credentials.Forget()
	var erased bool
	for _, e := range endings {
		if erased = erased || e.Erased; e.Own {
			continue
		}
		d.Gate.Pool().EndSession(e.Session)
		d.Grants.End(func(g grant.Grant) bool { return g.Session == e.Session })
		if e.Erased {
			err = errors.Join(err, d.Launcher.EraseSession(e.Session), d.Copies.EraseSession(e.Session))
		}
	}
	if f.ending = endings[len(endings)-1].N; erased && err == nil {
		err = home.WriteFile(d.Home.Path(erasedFile), strconv.AppendInt(nil, f.ending, 10), 0o600)
	}
	if err != nil {
		d.Log.Error("an erased session's private folder may remain on this replica: erase the session again", "error", err)
	}
	return nil
}

func (f *Follower) recallErasures(ctx context.Context) error {
	text, err := os.ReadFile(f.desk.Home.Path(erasedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	n, _ := strconv.ParseInt(string(text), 10, 64) // zero applies them all again
	last, err := f.desk.Sessions.LastEnding(ctx)
	f.ending = min(n, last) // the database may be a restored one
	return err
}

func (f *Follower) syncGrants(ctx context.Context) error {
	changed, err := f.desk.Grants.Sync(ctx)
	if changed {
		f.desk.Requests.Wake()
	}
	return err
}

// upkeep writes what the other replicas need of this one.
func (f *Follower) upkeep(ctx context.Context) error {
	d := f.desk
	if err := d.Grants.Renew(ctx); err != nil {
		return err
	}
	if applied := d.Authority.Applied(); applied != f.shared {
		if err := shareKey(ctx, d.DB, d.Key, &d.Authority.Roster); err != nil {
			return err
		}
		f.shared = applied
	}
	return nil
}

// repeat runs a step until ctx ends, and logs the first failure of each run of them.
func (f *Follower) repeat(ctx context.Context, step func(context.Context) error) {
	ticker := time.NewTicker(limits.FleetSync)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		err := step(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			f.desk.Log.Error("lost touch with the fleet", "error", err)
		}
		failing = err != nil
	}
}
