// Package store is Postern's database: one SQLite file, or a PostgreSQL
// database that replicas share. Open brings the schema up to date, Write
// changes rows, and Query and QueryRow read them.
//
// SQL is portable: placeholders are $1, $2 and so on, and columns are BIGINT,
// TEXT or BYTEA. On both engines a function given to Write runs alone, across
// replicas too, so one that reads a row and then changes it needs no lock of its
// own. WriteLocking is for the writes of every call: replicas run those side by
// side, and on PostgreSQL a whole commit is one round trip.
package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"

	"github.com/postern/postern/internal/base/limits"
)

// Durability says what a write has survived once Write returns.
type Durability int

const (
	// Synced survives a loss of power, and so does every write before it.
	Synced Durability = 0
	// Written survives the death of the process, kill -9 included. On
	// PostgreSQL it is the same as Synced.
	Written Durability = 1
)

// An engine is what differs between SQLite and PostgreSQL. The methods from
// begin to rollback, and emptyLog, are called by one goroutine at a time.
type engine interface {
	// begin starts a transaction that has the given locks.
	begin(locks) error
	exec(query string, args []any) (changed int64, err error)
	// send is exec for a statement that need not run until the next one whose
	// result is wanted. If it has not run, it reports as many rows changed as
	// expected, and the transaction fails later if that was wrong.
	send(expected int64, query string, args []any) (changed int64, err error)
	query(query string, args []any) (*sql.Rows, error)
	// script runs statements that have no arguments and are not worth preparing.
	script(text string) error
	// lock adds a lock to those of begin.
	lock(name string)
	// commit ends the transaction. With an error that wraps ErrUnknown it may
	// have committed, and resolve must succeed before the next begin.
	commit() error
	resolve() (committed bool, err error)
	rollback()

	// sync makes every commit so far survive a loss of power.
	sync() error
	// shortenLog keeps the write-ahead log from growing with a long job.
	shortenLog() error
	// emptyLog drops the copies of rows that the write-ahead log holds.
	emptyLog() error
	scrub(ctx context.Context, db *DB, table string) error
	reclaim(ctx context.Context, db *DB) error
	// listTables is the query for the tables' names, oldest first.
	listTables() string
	// explain wraps one of this package's errors around a fault of the
	// database itself, and returns any other error as it is.
	explain(error) error
	close() error
}

// DB is an open database. It is safe for concurrent use.
type DB struct {
	engine  engine
	readers *sql.DB
	writer  writer
	tidying sync.Mutex // one Scrub or Reclaim at a time

	mu         sync.RWMutex
	statements map[string]*sql.Stmt
}

// IsPostgres reports whether target names a PostgreSQL database, not a file.
func IsPostgres(target string) bool {
	return strings.HasPrefix(target, "postgres://") || strings.HasPrefix(target, "postgresql://")
}

// Open opens target, the path of a SQLite file or a postgres:// URL, creating
// the file and the tables that are missing.
func Open(ctx context.Context, target string) (*DB, error) {
	db, err := connect(ctx, target)
	if err != nil {
		return nil, err
	}
	if !db.Shared() {
		err = db.replayRedo(ctx)
	}
	if err == nil {
		err = db.Write(ctx, Written, func(tx *Tx) error { return migrate(ctx, tx) })
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func connect(ctx context.Context, target string) (*DB, error) {
	db := &DB{statements: map[string]*sql.Stmt{}}
	var err error
	if IsPostgres(target) {
		db.engine, db.readers, err = openPostgres(target)
	} else {
		db.engine, db.readers, err = openSQLite(ctx, target, db.writer.alone)
	}
	if err != nil {
		return nil, err
	}
	db.writer.engine = db.engine
	db.readers.SetMaxOpenConns(limits.StoreReaders)
	db.readers.SetMaxIdleConns(limits.StoreReaders)
	db.readers.SetConnMaxIdleTime(limits.StoreReaderIdle)
	return db, nil
}

// Shared reports whether other replicas may be using the database.
func (db *DB) Shared() bool {
	_, shared := db.engine.(*postgres)
	return shared
}

// Query reads committed rows, all as of one moment, and waits for no writer. Close
// the rows soon: while they are open, SQLite's write-ahead log can only grow.
func (db *DB) Query(ctx context.Context, query string, args ...any) (*Rows, error) {
	stmt, err := db.prepared(ctx, query)
	if err != nil {
		return nil, db.engine.explain(err)
	}
	var rows *sql.Rows
	if stmt != nil {
		rows, err = stmt.QueryContext(ctx, args...) //nolint:rowserrcheck // Rows.Err is the caller's to check.
	} else {
		rows, err = db.readers.QueryContext(ctx, query, args...) //nolint:rowserrcheck // As above.
	}
	if err != nil {
		return nil, db.engine.explain(err)
	}
	return &Rows{rows: rows, explain: db.engine.explain}, nil
}

// QueryRow is Query for at most one row.
func (db *DB) QueryRow(ctx context.Context, query string, args ...any) Row {
	rows, err := db.Query(ctx, query, args...)
	return Row{rows, err}
}

// A Querier reads rows: it is a Tx, or comes from Reader or Snapshot.
type Querier interface {
	Query(query string, args ...any) (*Rows, error)
	QueryRow(query string, args ...any) Row
}

// Reader returns the database outside any transaction as a Querier.
func (db *DB) Reader(ctx context.Context) Querier { return reader{ctx, db} }

type reader struct {
	ctx context.Context
	db  *DB
}

func (r reader) Query(query string, args ...any) (*Rows, error) {
	return r.db.Query(r.ctx, query, args...)
}

func (r reader) QueryRow(query string, args ...any) Row { return r.db.QueryRow(r.ctx, query, args...) }

// Snapshot runs fn, whose queries all see the database as its first one did. It holds up no write.
func (db *DB) Snapshot(ctx context.Context, fn func(Querier) error) error {
	tx, err := db.readers.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return db.engine.explain(err)
	}
	defer tx.Rollback() //nolint:errcheck // It only read.
	return fn(snapshot{ctx, tx, db.engine.explain})
}

type snapshot struct {
	ctx     context.Context
	tx      *sql.Tx
	explain func(error) error
}

func (s snapshot) Query(query string, args ...any) (*Rows, error) {
	rows, err := s.tx.QueryContext(s.ctx, query, args...) //nolint:rowserrcheck // Rows.Err checks it.
	if err != nil {
		return nil, s.explain(err)
	}
	return &Rows{rows: rows, explain: s.explain}, nil
}

func (s snapshot) QueryRow(query string, args ...any) Row {
	rows, err := s.Query(query, args...)
	return Row{rows, err}
}

// prepared returns the readers' statement for query, or nil if it is to have none.
func (db *DB) prepared(ctx context.Context, query string) (*sql.Stmt, error) {
	db.mu.RLock()
	stmt, full := db.statements[query], len(db.statements) >= limits.StoreStatements
	db.mu.RUnlock()
	if stmt != nil || full || db.Shared() { // pgx keeps its own
		return stmt, nil
	}
	stmt, err := db.readers.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if first := db.statements[query]; first != nil {
		return first, stmt.Close()
	}
	db.statements[query] = stmt
	return stmt, nil
}

// Close waits for the writes in hand and closes the database.
func (db *DB) Close() error {
	if !db.writer.close() {
		return nil
	}
	return errors.Join(db.readers.Close(), db.engine.close())
}

// quote makes name an SQL identifier.
func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
