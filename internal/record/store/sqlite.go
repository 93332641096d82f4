package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/postern/postern/internal/base/home"
	"github.com/postern/postern/internal/base/limits"
)

// sqliteFile is the SQLite engine. It runs in WAL mode with synchronous=NORMAL,
// where a commit is a write to the log file and nothing more. A Synced write
// then syncs that file itself.
type sqliteFile struct {
	path       string
	pool       *sql.DB // conn, and the checkpointer's connection
	conn       *sql.Conn
	statements map[string]*sql.Stmt // conn's
	wal        *wal
	file       fs.FileInfo // the database as opened
	checked    time.Time   // when the files were last seen in place
}

// Files returns the paths of the files that make up a SQLite database. Not all
// of them exist at all times.
func Files(path string) []string {
	return []string{path, path + "-wal", path + "-shm", path + redoSuffix}
}

// pageSize is SQLite's default. A commit writes whole pages, so larger ones slow a small call.
const pageSize = 4096

func sqliteDSN(path string, pragmas ...string) string {
	wait := fmt.Sprintf("busy_timeout(%d)", limits.StoreLockWait.Milliseconds())
	query := url.Values{"mode": {"rw"}, "_pragma": append(pragmas, wait, "temp_store(MEMORY)")}
	return (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()
}

func openSQLite(ctx context.Context, path string, alone func(func() error) error) (engine, *sql.DB, error) {
	path, err := privateFile(path)
	if err != nil {
		return nil, nil, err
	}
	e := &sqliteFile{path: path, statements: map[string]*sql.Stmt{}}
	if err := e.open(ctx, alone); err != nil {
		e.close()
		return nil, nil, fmt.Errorf("opening %s: %w", path, e.explain(err))
	}
	readers, err := sql.Open("sqlite", sqliteDSN(path, "query_only(1)", "cache_size(-512)"))
	if err != nil {
		e.close()
		return nil, nil, err
	}
	return e, readers, nil
}

// privateFile creates the database if need be and makes it private, which
// SQLite copies to the files it adds. It never opens a file that exists:
// closing it would drop the locks that this process holds on it.
func privateFile(path string) (string, error) {
	if err := create(path); err != nil {
		return "", err
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	for _, file := range Files(path) {
		if err := os.Chmod(file, 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return filepath.Abs(path)
}

// create makes an empty file that will survive a loss of power, unless there is one.
func create(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	return home.SyncFolder(filepath.Dir(path))
}

func (e *sqliteFile) open(ctx context.Context, alone func(func() error) error) (err error) {
	e.pool, err = sql.Open("sqlite", sqliteDSN(e.path, "synchronous(NORMAL)",
		"fullfsync(1)", "secure_delete(1)", "foreign_keys(1)", "wal_autocheckpoint(0)",
		fmt.Sprintf("journal_size_limit(%d)", 2*limits.StoreWALPages*pageSize)))
	if err != nil {
		return err
	}
	if e.conn, err = e.pool.Conn(ctx); err != nil {
		return err
	}
	if e.file, err = os.Stat(e.path); err != nil {
		return err
	}
	if e.file.Size() == 0 {
		if err := e.script("PRAGMA auto_vacuum = INCREMENTAL"); err != nil {
			return err
		}
	}
	// The first read makes the log file, which then stays while conn is open.
	if err := e.script("PRAGMA journal_mode = WAL; SELECT count(*) FROM sqlite_schema"); err != nil {
		return err
	}
	e.wal, err = openWAL(e.path+"-wal", e.pool, alone)
	return err
}

// begin takes SQLite's one lock, whichever were asked for.
func (e *sqliteFile) begin(locks) error {
	if err := errors.Join(e.inPlace(), e.wal.restartIfSuspect()); err != nil {
		return err
	}
	if len(e.statements) > limits.StoreStatements {
		e.forgetStatements()
	}
	_, err := e.exec("BEGIN IMMEDIATE", nil)
	return err
}

func (e *sqliteFile) lock(string) {}

func (e *sqliteFile) prepared(query string) (*sql.Stmt, error) {
	if stmt := e.statements[query]; stmt != nil {
		return stmt, nil
	}
	stmt, err := e.conn.PrepareContext(context.Background(), query)
	if err == nil {
		e.statements[query] = stmt
	}
	return stmt, err
}

func (e *sqliteFile) forgetStatements() {
	for _, stmt := range e.statements {
		stmt.Close()
	}
	clear(e.statements)
}

func (e *sqliteFile) exec(query string, args []any) (int64, error) {
	stmt, err := e.prepared(query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.Exec(args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (e *sqliteFile) send(_ int64, query string, args []any) (int64, error) {
	return e.exec(query, args)
}

func (e *sqliteFile) query(query string, args []any) (*sql.Rows, error) {
	stmt, err := e.prepared(query)
	if err != nil {
		return nil, err
	}
	return stmt.Query(args...)
}

func (e *sqliteFile) script(text string) error {
	_, err := e.conn.ExecContext(context.Background(), text)
	return err
}

func (e *sqliteFile) commit() error {
	if _, err := e.exec("COMMIT", nil); err != nil {
		defer e.rollback()
		return e.explain(err)
	}
	e.wal.committed()
	return nil
}

// resolve is never needed: no reader sees a SQLite commit that failed.
func (e *sqliteFile) resolve() (bool, error) { return false, nil }

func (e *sqliteFile) rollback() {
	_, _ = e.exec("ROLLBACK", nil) // this fails only if SQLite has already rolled back
	if e.wal.faulted.Swap(false) {
		// Pages read from a damaged file must not outlive its repair.
		_ = e.script("PRAGMA shrink_memory")
		e.wal.poke()
	}
}

func (e *sqliteFile) sync() error { return e.wal.sync() }

func (e *sqliteFile) shortenLog() error { return e.wal.fold(limits.StoreStepBytes / pageSize) }

func (e *sqliteFile) emptyLog() error { return e.wal.truncate() }

// inPlace refuses to go on with files that were deleted or replaced: SQLite
// would keep writing to them, and nobody would ever read it.
func (e *sqliteFile) inPlace() error {
	if time.Since(e.checked) < limits.StoreUpkeep {
		return nil
	}
	for path, opened := range map[string]fs.FileInfo{e.path: e.file, e.path + "-wal": e.wal.opened} {
		if now, err := os.Stat(path); err != nil || !os.SameFile(now, opened) {
			return fmt.Errorf("%w: %s was moved, deleted or replaced while in use (put it back, or stop Postern and run `postern restore`)", ErrUnavailable, path)
		}
	}
	e.checked = time.Now()
	return nil
}

func (e *sqliteFile) listTables() string {
	return `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid`
}

func (e *sqliteFile) explain(err error) error {
	var cause *sqlite.Error
	if errors.Is(err, ErrUnavailable) || !errors.As(err, &cause) {
		return err
	}
	var kind error
	switch cause.Code() & 0xff {
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL:
		kind = ErrLocked
	case sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR:
		kind = ErrFull
	case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB:
		kind = ErrDamaged
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOMEM:
		kind = ErrUnavailable
	default:
		return err
	}
	if e.wal != nil {
		e.wal.faulted.Store(true)
	}
	return fmt.Errorf("%w: %w", kind, err)
}

func (e *sqliteFile) close() error {
	var errs []error
	if e.wal != nil {
		errs = append(errs, e.sync(), e.wal.close())
	}
	if e.conn != nil {
		e.forgetStatements()
		errs = append(errs, e.conn.Close())
	}
	if e.pool != nil {
		errs = append(errs, e.pool.Close())
	}
	return errors.Join(errs...)
}
