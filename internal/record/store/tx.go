package store

import (
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/base/limits"
)

// Tx is one function's part of a transaction. It is valid until that function
// returns. Once a statement fails, so do all later ones and the write as a
// whole, whatever the function returns: use ON CONFLICT rather than catching an
// error. Finish with one query's rows before the next statement.
type Tx struct {
	engine  engine
	locks   locks
	alone   bool // no other write shares the transaction
	changed bool // it has something to undo
	err     error
	rows    *Rows
	hooks   []hook
	last    []lastStep
}

// A hook is called once its write is committed, or else once it is undone.
type hook struct {
	committed bool
	fn        func()
}

type lastStep struct {
	key any
	fn  func(*Tx) error
}

var errRowsOpen = errors.New("store: close a query's rows before the transaction's next statement")

func (tx *Tx) fail(err error) error {
	if err != nil && tx.err == nil {
		tx.err = tx.engine.explain(err)
	}
	return tx.err
}

func (tx *Tx) ready() error {
	if tx.rows != nil && !tx.rows.done {
		return tx.fail(errRowsOpen)
	}
	return tx.err
}

// Exec runs one statement and returns the number of rows it changed.
func (tx *Tx) Exec(query string, args ...any) (int64, error) {
	if err := tx.ready(); err != nil {
		return 0, err
	}
	return tx.count(tx.engine.exec(query, args))
}

func (tx *Tx) count(changed int64, err error) (int64, error) {
	tx.changed = tx.changed || changed != 0
	return changed, tx.fail(err)
}

// ExecLikely is Exec for an INSERT, UPDATE or DELETE that nearly always changes
// the expected number of rows. While the transaction is Optimistic it may return
// that number without waiting for the database.
func (tx *Tx) ExecLikely(expected int64, query string, args ...any) (int64, error) {
	if !tx.Optimistic() {
		return tx.Exec(query, args...)
	}
	if err := tx.ready(); err != nil {
		return 0, err
	}
	return tx.count(tx.engine.send(expected, query, args))
}

// anyRows is the expectation that no number of rows disappoints.
const anyRows = -1

// Send is Exec for a statement whose result does not matter. It may return
// before the statement has run, and a failure then fails the write later.
func (tx *Tx) Send(query string, args ...any) error {
	if !tx.Optimistic() && !tx.alone {
		_, err := tx.Exec(query, args...)
		return err
	}
	if err := tx.ready(); err != nil {
		return err
	}
	_, err := tx.count(tx.engine.send(anyRows, query, args))
	return err
}

// SendRows sends an INSERT for many rows, in few statements. The query has %s
// where the rows go, and values holds one row after another.
func (tx *Tx) SendRows(query string, columns int, values []any) error {
	// With few sizes, there are few statements to prepare.
	for _, rows := range [...]int{limits.StoreRowsAtOnce, 4, 1} {
		size := rows * columns
		if len(values) < size {
			continue
		}
		text := strings.Replace(query, "%s", placeholders(size, columns), 1)
		for ; len(values) >= size; values = values[size:] {
			if err := tx.Send(text, values[:size]...); err != nil {
				return err
			}
		}
	}
	return nil
}

// placeholders returns "($1, $2), ($3, $4)" for four values in two columns.
func placeholders(values, columns int) string {
	text := []byte("($1")
	for i := 1; i < values; i++ {
		if i%columns == 0 {
			text = append(text, "), ($"...)
		} else {
			text = append(text, ", $"...)
		}
		text = strconv.AppendInt(text, int64(i+1), 10)
	}
	return string(append(text, ')'))
}

// Optimistic reports whether this is WriteLocking's first try. If an ExecLikely
// was wrong, all of it is undone and there is a second.
func (tx *Tx) Optimistic() bool { return tx.locks.optimistic }

// Holds reports whether the transaction has the named lock.
func (tx *Tx) Holds(name string) bool {
	return !tx.locks.named || slices.Contains(tx.locks.names, name)
}

// Lock takes one more lock. To wait for nothing else afterwards, and so never to
// deadlock, call it from BeforeCommit.
func (tx *Tx) Lock(name string) {
	if !tx.Holds(name) {
		tx.engine.lock(name)
	}
}

// Query reads rows, and sees the transaction's own changes.
func (tx *Tx) Query(query string, args ...any) (*Rows, error) {
	if err := tx.ready(); err != nil {
		return nil, err
	}
	tx.changed = tx.changed || !strings.HasPrefix(query, "SELECT")
	rows, err := tx.engine.query(query, args) //nolint:rowserrcheck // Rows.Close checks it.
	if err != nil {
		return nil, tx.fail(err)
	}
	tx.rows = &Rows{rows: rows, explain: tx.fail}
	return tx.rows, nil
}

// QueryRow is Query for at most one row.
func (tx *Tx) QueryRow(query string, args ...any) Row {
	rows, err := tx.Query(query, args...)
	return Row{rows, err}
}

// OnCommit has fn called if the changes are committed, before any later
// transaction begins. It keeps state in memory in step with the database, so it
// must be quick and must not call Write. After ErrUnknown it is called once
// the outcome is known.
func (tx *Tx) OnCommit(fn func()) { tx.hooks = append(tx.hooks, hook{true, fn}) }

// OnRollback is OnCommit for changes that are undone. The function registered
// last is called first.
func (tx *Tx) OnRollback(fn func()) { tx.hooks = append(tx.hooks, hook{false, fn}) }

// BeforeCommit has fn run after every write that shares this commit, once for
// each distinct key. Its error fails them all.
func (tx *Tx) BeforeCommit(key any, fn func(*Tx) error) {
	tx.last = append(tx.last, lastStep{key, fn})
}

// HasStep reports whether this write has called BeforeCommit with a key.
func (tx *Tx) HasStep(key any) bool {
	return slices.ContainsFunc(tx.last, func(step lastStep) bool { return step.key == key })
}

// run calls fn and returns the error that decides whether its changes stay.
func (tx *Tx) run(fn func(*Tx) error) error {
	err := fn(tx)
	if tx.rows != nil {
		tx.rows.Close()
	}
	if err == nil {
		return tx.err
	}
	return err
}

// Rows is the result of a query.
type Rows struct {
	rows    *sql.Rows
	explain func(error) error
	done    bool
}

// Next moves to the next row. After the last it closes the rows: check Err.
func (r *Rows) Next() bool {
	if r.rows.Next() {
		return true
	}
	r.Close()
	return false
}

// Scan copies the row's columns, as sql.Rows.Scan does.
func (r *Rows) Scan(dest ...any) error { return r.rows.Scan(dest...) }

// Err returns the error that ended the rows early, if any.
func (r *Rows) Err() error {
	if err := r.rows.Err(); err != nil {
		return r.explain(err)
	}
	return nil
}

// Close releases the rows. It may be called more than once.
func (r *Rows) Close() error {
	r.done = true
	if err := r.rows.Close(); err != nil {
		return r.explain(err)
	}
	return r.Err()
}

// Each calls scan for each row of a query, until it fails.
func Each(rows *Rows, err error, scan func() error) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Column collects the result of a query that has one column.
func Column[T any](rows *Rows, err error) (all []T, _ error) {
	err = Each(rows, err, func() error {
		all = append(all, *new(T))
		return rows.Scan(&all[len(all)-1])
	})
	return all, err
}

// Row is the result of QueryRow.
type Row struct {
	rows *Rows
	err  error
}

// Scan copies the first row's columns, or returns ErrNoRows.
func (r Row) Scan(dest ...any) error {
	if r.err != nil {
		return r.err
	}
	err := ErrNoRows
	if r.rows.Next() {
		err = r.rows.Scan(dest...)
	}
	if closeErr := r.rows.Close(); closeErr != nil {
		return closeErr
	}
	return err
}
