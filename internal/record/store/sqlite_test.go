package store_test

import (
	"bytes"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/internal/record/store/storetest"
)

func openFile(t *testing.T) (*store.DB, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a b?#%é.db")
	return withTable(t, storetest.OpenAt(t, path)), path
}

func TestFilesArePrivate(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	db, path := openFile(t)
	check := func() {
		for _, file := range store.Files(path)[:3] { // the last is only the first release's
			if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
				t.Errorf("%q: %v, %v", file, info, err)
			}
		}
	}
	check()
	must(t, db.Close())
	must(t, os.Chmod(path, 0o644))
	storetest.OpenAt(t, path)
	check()
}

func TestScrubLeavesNoDeletedBytes(t *testing.T) {
	db, path := openFile(t)
	must(t, exec(db, "CREATE INDEX t_name ON t (name)"))
	// Keys in random order make SQLite move rows between pages.
	random := rand.New(rand.NewPCG(1, 2))
	must(t, db.Write(ctx, store.Written, func(tx *store.Tx) (err error) {
		for _, id := range random.Perm(6000) {
			name := fmt.Sprintf("%s-%d", []string{"ERASED", "stays", "stays"}[id%3], id)
			_, err = tx.Exec("INSERT INTO t VALUES ($1, $2, $3)", id, name, []byte(name+strings.Repeat(".", random.IntN(300))))
		}
		return err
	}))
	must(t, exec(db, "UPDATE t SET name = name || '"+strings.Repeat(".", 200)+"' WHERE id % 3 = 1")) // and so do rows that grow
	must(t, exec(db, "DELETE FROM t WHERE id % 3 = 0"))
	found := func() (n int) {
		for _, file := range store.Files(path)[:3] {
			data, err := os.ReadFile(file)
			must(t, err)
			n += len(regexp.MustCompile("ERASED").FindAll(data, -1))
		}
		return n
	}
	if must(t, db.Reclaim(ctx)); found() == 0 {
		t.Fatal("the search finds nothing even before Scrub")
	}
	scrub(t, db, "t")
	var verdict string
	if must(t, db.QueryRow(ctx, "PRAGMA integrity_check").Scan(&verdict)); verdict != "ok" {
		t.Error(verdict)
	}
	if n, live := found(), count(t, db, "true"); n != 0 || live != 4000 {
		t.Errorf("%d deleted values remain, and %d live rows", n, live)
	}
}

func TestALockedDatabaseRefusesEveryWaiterAtOnceAndRecovers(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "db")
	db := withTable(t, storetest.OpenAt(t, path))
	other, err := sql.Open("sqlite", path+"?_txlock=immediate")
	must(t, err)
	defer other.Close()
	lock, err := other.Begin()
	must(t, err)

	start := time.Now()
	var wg sync.WaitGroup
	for i := range 2 * limits.StoreBatch {
		wg.Go(func() {
			if err := exec(db, "INSERT INTO t (id) VALUES ($1)", i); !errors.Is(err, store.ErrLocked) {
				t.Errorf("got %v", err)
			}
		})
	}
	if count(t, db, "true") != 0 {
		t.Error("a refused write left a row")
	}
	wg.Wait()
	if took := time.Since(start); took > 20*limits.StoreLockWait {
		t.Errorf("the writers waited in turn, for %v", took)
	}
	must(t, lock.Rollback())
	must(t, exec(db, "INSERT INTO t (id) VALUES (1)"))
}

func TestAFullDiskRefusesWritesUntilThereIsRoom(t *testing.T) {
	db, _ := openFile(t)
	var was syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &was))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: was.Max}))
	results := make([]error, 200)
	var wg sync.WaitGroup
	for i := range results {
		wg.Go(func() { results[i] = exec(db, "INSERT INTO t VALUES ($1, '', $2)", i, make([]byte, 20<<10)) })
	}
	wg.Wait()
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &was))

	refused := 0
	for i, err := range results {
		if err != nil {
			refused++
		}
		if kept := count(t, db, fmt.Sprint("id = ", i)) == 1; kept != (err == nil) || err != nil && !errors.Is(err, store.ErrFull) {
			t.Errorf("row %d: kept is %t after %v", i, kept, err)
		}
	}
	if refused == 0 {
		t.Error("nothing was refused")
	}
	must(t, exec(db, "INSERT INTO t VALUES (1000, '', $1)", make([]byte, 2<<20)))
}

func TestDamageIsNamedAndRepairIsNoticed(t *testing.T) {
	db, path := openFile(t)
	must(t, exec(db, "INSERT INTO t (id) VALUES (1)"))
	var root int
	must(t, db.QueryRow(ctx, "SELECT rootpage FROM sqlite_schema WHERE name = 't'").Scan(&root))
	must(t, db.Close())
	good, err := os.ReadFile(path)
	must(t, err)

	must(t, os.WriteFile(path, []byte(strings.Repeat("not a database\n", 1000)), 0o600))
	if _, err := store.Open(ctx, path); !errors.Is(err, store.ErrDamaged) {
		t.Errorf("opening a text file: %v", err)
	}

	damaged, pageSize := bytes.Clone(good), int(binary.BigEndian.Uint16(good[16:]))
	copy(damaged[(root-1)*pageSize:], bytes.Repeat([]byte{0xAA}, pageSize))
	must(t, os.WriteFile(path, damaged, 0o600))
	db = storetest.OpenAt(t, path)
	if err := exec(db, "INSERT INTO t (id) VALUES (2)"); !errors.Is(err, store.ErrDamaged) {
		t.Errorf("writing to damaged pages: %v", err)
	}
	must(t, os.WriteFile(path, good, 0o600))
	must(t, exec(db, "INSERT INTO t (id) VALUES (2)"))

	must(t, os.Rename(path, path+".moved"))
	time.Sleep(limits.StoreUpkeep)
	if err := exec(db, "INSERT INTO t (id) VALUES (3)"); !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("writing to a file that is gone: %v", err)
	}
	must(t, os.Rename(path+".moved", path))
	must(t, exec(db, "INSERT INTO t (id) VALUES (3)"))
}

func TestTheWriteAheadLogIsFoldedUnderSteadyLoad(t *testing.T) {
	t.Parallel()
	db, path := openFile(t)
	salt := func() []byte { // changes when SQLite starts the file over
		f, err := os.Open(path + "-wal")
		must(t, err)
		defer f.Close()
		b := make([]byte, 8)
		_, err = f.ReadAt(b, 16)
		must(t, err)
		return b
	}
	first := salt()
	for i := 0; bytes.Equal(salt(), first); i++ {
		if i > 50*limits.StoreWALPages {
			t.Fatal("the log only grows")
		}
		must(t, exec(db, "INSERT INTO t VALUES (1, $1, NULL) ON CONFLICT (id) DO UPDATE SET name = $1", fmt.Sprint(i)))
	}
}
