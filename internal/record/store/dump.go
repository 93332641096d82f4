package store

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"strings"
)

// A dump is a gob stream: the names of the schema's steps, then chunks, then a
// chunk with no table. It is the same on both engines.
type chunk struct {
	Table   string
	Columns []string
	Values  []any // whole rows, one after another
}

// chunkRows is the number of rows in a chunk, and so in one INSERT.
const chunkRows = 32

// Dump writes every row as it stood at one moment, while writes go on.
func (db *DB) Dump(ctx context.Context, w io.Writer) error {
	return db.Snapshot(ctx, func(q Querier) error { return db.dump(q.Query, w) })
}

func (db *DB) dump(query func(string, ...any) (*Rows, error), w io.Writer) error {
	steps, err := Column[string](query("SELECT name FROM store_schema"))
	if err != nil {
		return err
	}
	tables, err := Column[string](query(db.engine.listTables()))
	if err != nil {
		return err
	}
	out := gob.NewEncoder(w)
	if err := out.Encode(steps); err != nil {
		return err
	}
	for _, table := range tables {
		if strings.HasPrefix(table, "store_") {
			continue
		}
		rows, err := query("SELECT * FROM " + quote(table))
		if err != nil {
			return err
		}
		if err := dumpTable(out, table, rows); err != nil {
			return err
		}
	}
	return out.Encode(chunk{})
}

func dumpTable(out *gob.Encoder, table string, rows *Rows) error {
	defer rows.Close()
	columns, err := rows.rows.Columns()
	if err != nil {
		return err
	}
	row, dest := make([]any, len(columns)), make([]any, len(columns))
	for i := range row {
		dest[i] = &row[i]
	}
	c := chunk{Table: table, Columns: columns}
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		if c.Values = append(c.Values, row...); len(c.Values) == chunkRows*len(columns) {
			if err := out.Encode(c); err != nil {
				return err
			}
			c.Values = c.Values[:0]
		}
	}
	if err := rows.Err(); err != nil || len(c.Values) == 0 {
		return err
	}
	return out.Encode(c)
}

// ErrNotEmpty is returned by Load and Copy for a target that Postern has used.
var ErrNotEmpty = errors.New("the database already holds Postern's tables: name a new, empty one")

// Load fills target, which Postern must never have used, from a dump of either
// engine. It reads r to its end, and loads all of it or nothing. A dump with an
// older schema is brought up to date.
func Load(ctx context.Context, target string, r io.Reader) error {
	db, err := connect(ctx, target)
	if err != nil {
		return err
	}
	err = db.Write(ctx, Synced, func(tx *Tx) error {
		if err := tx.unhurried(ctx); err != nil {
			return err
		}
		if have, err := appliedSteps(tx); err != nil {
			return err
		} else if len(have) > 0 {
			return ErrNotEmpty
		}
		return db.load(tx, gob.NewDecoder(r))
	})
	return errors.Join(err, db.Close())
}

func (db *DB) load(tx *Tx, in *gob.Decoder) error {
	var steps []string
	if err := in.Decode(&steps); err != nil {
		return fmt.Errorf("reading the dump: %w", err)
	}
	dumped, later, err := splitSteps(steps)
	if err != nil {
		return err
	}
	if err := applySteps(tx, dumped); err != nil {
		return err
	}
	for {
		var c chunk
		if err := in.Decode(&c); err != nil {
			return fmt.Errorf("reading the dump: %w", err)
		}
		if c.Table == "" {
			break
		}
		if err := c.insert(tx); err != nil {
			return fmt.Errorf("loading %s: %w", c.Table, err)
		}
	}
	// A reader that authenticates its input has the last word at its end.
	if err := in.Decode(new(chunk)); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("reading the dump: it does not end where it should"), err)
	}
	return applySteps(tx, later)
}

func (c *chunk) insert(tx *Tx) error {
	if len(c.Columns) == 0 {
		return errors.New("rows without columns")
	}
	columns := make([]string, len(c.Columns))
	for i, column := range c.Columns {
		columns[i] = quote(column)
	}
	for i, value := range c.Values {
		if b, ok := value.([]byte); ok && b == nil {
			c.Values[i] = []byte{} // gob drops the difference, and nil would be NULL
		}
	}
	_, err := tx.Exec("INSERT INTO "+quote(c.Table)+" ("+strings.Join(columns, ", ")+") VALUES "+placeholders(len(c.Values), len(columns)), c.Values...)
	return err
}

// Copy fills target, which Postern must never have used, with all of db: it is
// how an installation moves from SQLite to PostgreSQL. Stop the service first,
// or what it writes after the copy begins stays behind.
func (db *DB) Copy(ctx context.Context, target string) error {
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(db.Dump(ctx, w))
	}()
	err := Load(ctx, target, r)
	r.Close()
	<-done
	return err
}
