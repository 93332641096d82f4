package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/internal/record/store/storetest"
	"github.com/postern/postern/test/testenv"
)

// A flakyLink stands between the store and PostgreSQL, and breaks at the next COMMIT.
type flakyLink struct {
	armed, deliver, staysDown, down atomic.Bool
	late                            chan struct{} // if set, the COMMIT is delivered once it is closed
}

var preparesCommit = regexp.MustCompile("(stmt\\w+)\x00COMMIT\x00")

func (l *flakyLink) relay(client net.Conn, socket string) {
	defer client.Close()
	server, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	defer server.Close()
	go io.Copy(client, server) //nolint:errcheck // It ends with the connection.
	var commit []byte          // the name of its statement
	for buf := make([]byte, 1<<16); ; {
		n, err := client.Read(buf)
		if err != nil || l.down.Load() {
			return
		}
		if named := preparesCommit.FindSubmatch(buf[:n]); named != nil {
			commit = bytes.Clone(named[1])
		} else if commit != nil && bytes.Contains(buf[:n], commit) && l.armed.Swap(false) {
			l.down.Store(l.staysDown.Load())
			client.Close()
			if !l.deliver.Load() {
				return
			}
			if l.late != nil {
				<-l.late
			}
			defer time.Sleep(100 * time.Millisecond) // for the server to run it
		}
		if _, err := server.Write(buf[:n]); err != nil {
			return
		}
	}
}

func throughFlakyLink(t *testing.T, target string) (*flakyLink, string) {
	u, err := url.Parse(target)
	must(t, err)
	query := u.Query()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	link, socket := new(flakyLink), filepath.Join(query.Get("host"), ".s.PGSQL.5432")
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go link.relay(client, socket)
		}
	}()
	return link, fmt.Sprintf("postgres://postern@%s/postgres?sslmode=disable&search_path=%s", listener.Addr(), query.Get("search_path"))
}

func TestACommitWhoseAnswerIsLostIsLookedUp(t *testing.T) {
	link, target := throughFlakyLink(t, testenv.PostgresDatabase(t))
	db := withTable(t, storetest.OpenAt(t, target))
	for i, c := range []struct {
		deliver, staysDown bool
		want               error
	}{{true, false, nil}, {false, false, store.ErrUnreachable}, {true, true, store.ErrUnknown}, {false, true, store.ErrUnknown}} {
		link.deliver.Store(c.deliver)
		link.staysDown.Store(c.staysDown)
		link.armed.Store(true)
		var told []bool
		err := db.Write(ctx, store.Synced, func(tx *store.Tx) error {
			tx.OnCommit(func() { told = append(told, true) })
			tx.OnRollback(func() { told = append(told, false) })
			_, err := tx.Exec("INSERT INTO t (id) VALUES ($1)", i)
			return err
		})
		if !errors.Is(err, c.want) || errors.Is(err, store.ErrUnknown) != (len(told) == 0) {
			t.Errorf("%+v: got %v, and the hooks were told %v", c, err, told)
		}
		link.down.Store(false)
		must(t, exec(db, "DELETE FROM t WHERE id < 0"))
		if kept := count(t, db, fmt.Sprint("id = ", i)) == 1; kept != c.deliver || len(told) != 1 || told[0] != kept {
			t.Errorf("%+v: kept is %t, and the hooks were told %v", c, kept, told)
		}
	}
}

func TestNothingIsLostInAServerCrash(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	db := withTable(t, storetest.OpenAt(t, server.Database(t)))
	var next, confirmed, committed atomic.Int64
	var wg sync.WaitGroup
	underWay := make(chan struct{})
	for range 8 {
		wg.Go(func() {
			for {
				err := db.Write(ctx, store.Written, func(tx *store.Tx) error {
					tx.OnCommit(func() { committed.Add(1) })
					_, err := tx.Exec("INSERT INTO t (id) VALUES ($1)", next.Add(1))
					return err
				})
				if err != nil {
					if !errors.Is(err, store.ErrUnavailable) {
						t.Error(err)
					}
					return
				}
				if confirmed.Add(1) == 100 {
					close(underWay)
				}
			}
		})
	}
	<-underWay
	server.Crash(t)
	wg.Wait()
	if err := db.QueryRow(ctx, "SELECT 1").Scan(new(int)); !errors.Is(err, store.ErrUnreachable) {
		t.Errorf("reading while it is down: %v", err)
	}
	server.Start(t)
	must(t, exec(db, "DELETE FROM t WHERE id < 0"))
	if n := int64(count(t, db, "true")); n < confirmed.Load() || n != committed.Load() {
		t.Errorf("%d rows, %d confirmed, %d by the hooks", n, confirmed.Load(), committed.Load())
	}
}

func TestErrorsKeepThePasswordToThemselves(t *testing.T) {
	for _, target := range []string{"postgres://u:hunter2%zz@/db", "postgres://u:hunter2@/db?host=" + t.TempDir()} {
		if _, err := store.Open(ctx, target); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAPlanThatIsKeptUsesTheIndexOfATableThatIsStillSmall(t *testing.T) {
	db := withTable(t, storetest.OpenAt(t, testenv.PostgresDatabase(t)))
	must(t, exec(db, "INSERT INTO t (id) VALUES (1)"))
	must(t, exec(db, "ANALYZE t"))
	check := func(q store.Querier) error {
		var plan string
		var kept int
		err := errors.Join(q.QueryRow("EXPLAIN SELECT * FROM t WHERE id = 1").Scan(&plan), q.QueryRow("SELECT count(*) FROM pg_prepared_statements").Scan(&kept))
		if !strings.Contains(plan, "Index Scan") || kept == 0 {
			t.Errorf("%T: %d plans are kept, and this one is %s", q, kept, plan)
		}
		return err
	}
	must(t, check(db.Reader(ctx)))
	must(t, db.Write(ctx, store.Written, func(tx *store.Tx) error { return check(tx) }))
}
