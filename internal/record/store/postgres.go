package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/postern/postern/internal/base/limits"
)

// postgres is the PostgreSQL engine. Statements wait in a queue until a result is
// wanted, and then go as one batch. Every commit is synchronous: what a replica
// has reported must survive the server's crash.
//
// It needs no setting, name or lock that outlives a transaction, so it works behind
// a pooler in transaction mode.
type postgres struct {
	pool  *sql.DB // conn, and the connections of Exclusively and scrub
	conn  *sql.Conn
	queue pgx.Batch
	began bool // the server has been sent BEGIN
	// faulted has the next rollback drop conn. One to a server that has become a
	// standby would stay useless, wherever the address leads by now.
	faulted atomic.Bool

	ctx    context.Context // bounds the transaction in hand; never a caller's
	cancel context.CancelFunc

	// Each commit stores an even serial under this writer's id, so that one whose
	// answer was lost can be looked up.
	id     string
	serial int64
}

// everyWriter is the lock that Write takes, and WriteLocking shares. It spells "postern".
const everyWriter = 31647739056321134

// setLimits also has a replica that freezes inside a transaction lose its locks
// before the others give up waiting for them.
var setLimits = fmt.Sprintf(`SELECT set_config('synchronous_commit', 'on', true), set_config('lock_timeout', '%d', true),
	set_config('idle_in_transaction_session_timeout', '%d', true)`, limits.StoreNetworkWait.Milliseconds()/2, limits.StoreNetworkWait.Milliseconds()/4)

func openPostgres(target string) (engine, *sql.DB, error) {
	config, err := pgx.ParseConfig(target)
	if err != nil {
		// The library's message can quote the URL, password and all.
		return nil, nil, errors.New("the store's URL is not valid: write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters %-encoded")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = limits.StoreNetworkWait
	}
	config.RuntimeParams["application_name"] = "postern"
	// Readers too: what a standby shows may be out of date.
	config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		if err := pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn); err != nil {
			return fmt.Errorf("%w: %w", errReadOnly, err)
		}
		return nil
	}
	options := namedUnlessPooled()
	pool := stdlib.OpenDB(*config, options...)
	pool.SetMaxIdleConns(0)
	return &postgres{pool: pool, id: rand.Text(), cancel: func() {}}, stdlib.OpenDB(*config, options...), nil
}

// namedUnlessPooled has the server keep each statement's plan under a name, which
// saves it most of a write's work. Behind a pooler, the next transaction may get a
// session that lacks the name. A pooler shows itself by making up a process id.
func namedUnlessPooled() []stdlib.OptionOpenDB {
	var pooled atomic.Bool
	before := func(_ context.Context, config *pgx.ConnConfig) error {
		if config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement; pooled.Load() {
			config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		}
		return nil
	}
	after := func(ctx context.Context, conn *pgx.Conn) error {
		if conn.Config().DefaultQueryExecMode != pgx.QueryExecModeCacheStatement {
			return nil
		}
		var pid uint32
		err := conn.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeExec).Scan(&pid)
		if err == nil && pid != conn.PgConn().PID() {
			pooled.Store(true)
			err = driver.ErrBadConn // on which database/sql connects again
		} else if err == nil {
			// A plan made while a table was nearly empty would go on reading all of it as it
			// grew. The few statements that have no index would then seem costly enough for JIT.
			_, err = conn.Exec(ctx, "SET enable_seqscan = off; SET jit = off")
		}
		if err != nil {
			conn.Close(ctx)
		}
		return err
	}
	return []stdlib.OptionOpenDB{stdlib.OptionBeforeConnect(before), stdlib.OptionAfterConnect(after)}
}

func lockNumber(name string) int64 {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return int64(hash.Sum64())
}

func (e *postgres) begin(held locks) error {
	reused := e.conn != nil
	err := e.tryBegin(held)
	if reused && errors.Is(e.explain(err), ErrUnreachable) {
		err = e.tryBegin(held) // the server may have restarted while the connection was idle
	}
	return err
}

func (e *postgres) tryBegin(held locks) (err error) {
	e.ctx, e.cancel = context.WithTimeout(context.Background(), limits.StoreNetworkWait)
	if e.conn == nil {
		if e.conn, err = e.pool.Conn(e.ctx); err != nil {
			e.cancel()
			return err
		}
	}
	e.queue.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	e.queue.Queue(setLimits)
	if held.named {
		numbers := make([]int64, len(held.names))
		for i, name := range held.names {
			numbers[i] = lockNumber(name)
		}
		slices.Sort(numbers) // every replica takes them in one order
		e.queue.Queue("SELECT pg_advisory_xact_lock_shared($1)", int64(everyWriter))
		e.queue.Queue("SELECT pg_advisory_xact_lock(unnest($1::bigint[]))", slices.Compact(numbers))
	} else {
		e.queue.Queue("SELECT pg_advisory_xact_lock($1)", int64(everyWriter))
	}
	if !held.optimistic {
		if err = e.flush(); err != nil {
			e.disconnect()
		}
	}
	return err
}

func (e *postgres) lock(name string) {
	e.queue.Queue("SELECT pg_advisory_xact_lock($1)", lockNumber(name))
}

// flush sends the queue, and returns the first error in it.
func (e *postgres) flush() error {
	if e.queue.Len() == 0 {
		return nil
	}
	batch := e.queue
	e.queue, e.began = pgx.Batch{}, true
	return e.conn.Raw(func(conn any) error { return conn.(*stdlib.Conn).Conn().SendBatch(e.ctx, &batch).Close() })
}

func (e *postgres) exec(query string, args []any) (changed int64, err error) {
	e.queue.Queue(query, args...).Exec(func(tag pgconn.CommandTag) error {
		changed = tag.RowsAffected()
		return nil
	})
	err = e.flush()
	return changed, err
}

// send has the server itself check the expectation, by dividing by zero if it is
// not met. Nothing after that runs, the COMMIT in the same batch included.
func (e *postgres) send(expected int64, query string, args []any) (int64, error) {
	if expected != anyRows {
		query = fmt.Sprintf("WITH changed AS (%s RETURNING 1) SELECT 1 / (count(*) = %d)::int FROM changed", query, expected)
	}
	e.queue.Queue(query, args...)
	return expected, nil
}

func (e *postgres) query(query string, args []any) (*sql.Rows, error) {
	if err := e.flush(); err != nil {
		return nil, err
	}
	return e.conn.QueryContext(e.ctx, query, args...)
}

func (e *postgres) script(text string) error {
	err := e.flush()
	if err == nil {
		_, err = e.conn.ExecContext(e.ctx, text)
	}
	return err
}

// unhurried readies a PostgreSQL transaction for whole tables, and lifts its time limit.
func (tx *Tx) unhurried(ctx context.Context) error {
	e, limited := tx.engine.(*postgres)
	if !limited {
		return nil
	}
	e.ctx = ctx
	return tx.fail(e.script("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL enable_seqscan = on"))
}

func (e *postgres) commit() error {
	e.serial += 2
	_, _ = e.send(1, `INSERT INTO store_commits VALUES ($1, $2)
		ON CONFLICT (writer) DO UPDATE SET serial = $2 WHERE store_commits.serial < $2`, []any{e.id, e.serial})
	err := e.end()
	if err == nil || isRefusal(err) {
		return err
	}
	switch committed, unresolved := e.resolve(); {
	case unresolved != nil:
		return fmt.Errorf("%w: %w", ErrUnknown, err)
	case committed:
		return nil
	}
	return err
}

// end sends COMMIT, and leaves no transaction open whatever happens.
func (e *postgres) end() error {
	e.queue.Queue("COMMIT")
	err := e.explain(e.flush())
	e.began = err != nil
	e.rollback()
	return err
}

// isRefusal reports whether the server itself said that a statement failed.
func isRefusal(err error) bool {
	var refusal *pgconn.PgError
	return errors.As(err, &refusal) && refusal.SeverityUnlocalized == "ERROR" && !strings.HasPrefix(refusal.Code, "08")
}

// resolve looks the last commit up. That may still be on its way to the server,
// so if it has not arrived, the odd serial stored here makes it fail when it does.
func (e *postgres) resolve() (committed bool, err error) {
	if err := e.begin(locks{named: true}); err != nil {
		return false, err
	}
	e.queue.Queue(`INSERT INTO store_commits AS c VALUES ($1, $2::bigint + 1)
		ON CONFLICT (writer) DO UPDATE SET serial = CASE WHEN c.serial < $2 THEN $2 + 1 ELSE c.serial END RETURNING serial = $2`, e.id, e.serial).
		QueryRow(func(row pgx.Row) error { return row.Scan(&committed) })
	err = e.end()
	return committed, err
}

func (e *postgres) rollback() {
	e.queue = pgx.Batch{}
	if e.faulted.Swap(false) || e.began && e.script("ROLLBACK") != nil {
		e.disconnect()
	}
	e.began = false
	e.cancel()
}

func (e *postgres) disconnect() {
	if e.conn != nil {
		e.cancel()
		e.conn.Close() // the pool keeps no idle connection
		e.conn, e.queue, e.began = nil, pgx.Batch{}, false
	}
}

// Exclusively runs fn while no other replica runs a function under the same name.
// Unlike a write, fn may wait, for as long as ctx lasts, and may call Write.
func (db *DB) Exclusively(ctx context.Context, name string, fn func() error) error {
	e, shared := db.engine.(*postgres)
	if !shared {
		return fn()
	}
	holder, err := e.pool.BeginTx(ctx, nil)
	if err != nil {
		return e.explain(err)
	}
	defer holder.Rollback() //nolint:errcheck // It only holds the lock.
	if _, err := holder.ExecContext(ctx, fmt.Sprintf("SET LOCAL idle_in_transaction_session_timeout = %d; SELECT pg_advisory_xact_lock(%d)",
		limits.StoreExclusive.Milliseconds(), lockNumber(name))); err != nil {
		return e.explain(err)
	}
	return fn()
}

func (e *postgres) sync() error { return nil }

func (e *postgres) shortenLog() error { return nil }

func (e *postgres) emptyLog() error { return nil }

// reclaim leaves that to the server's autovacuum.
func (e *postgres) reclaim(context.Context, *DB) error { return nil }

func (e *postgres) listTables() string {
	return `SELECT relname FROM pg_class WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace ORDER BY oid`
}

func (e *postgres) scrub(ctx context.Context, _ *DB, table string) error {
	_, err := e.pool.ExecContext(ctx, "VACUUM FULL "+quote(table))
	return err
}

func (e *postgres) explain(err error) error {
	if err == nil || errors.Is(err, ErrUnavailable) {
		return err
	}
	var (
		kind    error
		refusal *pgconn.PgError
		connect *pgconn.ConnectError
		network net.Error
	)
	switch {
	case errors.As(err, &refusal):
		if kind = postgresFault(refusal.Code); errors.As(err, &connect) && !strings.HasPrefix(refusal.Code, "57P") {
			kind = errTurnedAway
		}
	case errors.As(err, &connect), errors.As(err, &network), errors.Is(err, driver.ErrBadConn),
		errors.Is(err, sql.ErrConnDone), errors.Is(err, pgconn.ErrConnClosed),
		errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		kind = ErrUnreachable
	}
	if kind == nil {
		return err
	}
	e.faulted.Store(true)
	return fmt.Errorf("%w: %w", kind, err)
}

// postgresFault sorts the SQLSTATE codes that are not a statement's own fault.
func postgresFault(code string) error {
	switch {
	case code == "53100", strings.HasPrefix(code, "58"):
		return ErrFull
	case code == "55P03":
		return ErrLocked
	case code == "25006":
		return errReadOnly
	case strings.HasPrefix(code, "XX"):
		return ErrDamaged
	case strings.HasPrefix(code, "08"), strings.HasPrefix(code, "57P"), code == "25P03":
		return ErrUnreachable
	case strings.HasPrefix(code, "53"), strings.HasPrefix(code, "28"), code == "57014": // cancelled, or past a statement_timeout
		return ErrUnavailable
	}
	return nil
}

func (e *postgres) close() error {
	if e.conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), limits.StoreLockWait)
		defer cancel()
		// A row that stays behind is only clutter.
		_, _ = e.conn.ExecContext(ctx, "DELETE FROM store_commits WHERE writer = $1", e.id)
		e.disconnect()
	}
	return e.pool.Close()
}
