package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"slices"
	"strings"
)

// A step of the schema is schema/NNNN_name.sql, or NNNN_name.sqlite.sql and
// NNNN_name.postgres.sql where the engines must differ. A database records the
// steps it has by name. A released step never changes: add another.
//
//go:embed schema/*.sql
var schemaFiles embed.FS

const ownTables = `
CREATE TABLE IF NOT EXISTS store_schema (name TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS store_commits (writer TEXT PRIMARY KEY, serial BIGINT NOT NULL)`

type step struct{ name, file string }

func (db *DB) steps() ([]step, error) {
	dialect := "sqlite.sql"
	if db.Shared() {
		dialect = "postgres.sql"
	}
	files, err := schemaFiles.ReadDir("schema")
	var steps []step
	for _, file := range files {
		if name, suffix, _ := strings.Cut(file.Name(), "."); suffix == "sql" || suffix == dialect {
			steps = append(steps, step{name, "schema/" + file.Name()})
		}
	}
	return steps, err
}

// migrate applies the steps that the database lacks, all or none.
func (db *DB) migrate(ctx context.Context) error {
	steps, err := db.steps()
	if err != nil {
		return err
	}
	return db.Write(ctx, Written, func(tx *Tx) error {
		if err := tx.fail(tx.session.script(ownTables)); err != nil {
			return err
		}
		missing, err := missingSteps(tx, steps)
		if err != nil {
			return err
		}
		for _, step := range missing {
			text, err := schemaFiles.ReadFile(step.file)
			if err != nil {
				return err
			}
			if err := tx.fail(tx.session.script(string(text))); err != nil {
				return fmt.Errorf("applying %s: %w", step.file, err)
			}
			if _, err := tx.Exec("INSERT INTO store_schema VALUES ($1)", step.name); err != nil {
				return err
			}
		}
		return nil
	})
}

func missingSteps(tx *Tx, steps []step) ([]step, error) {
	rows, err := tx.Query("SELECT name FROM store_schema")
	if err != nil {
		return nil, err
	}
	for rows.Next() {
		var name string
		if err := rows.Scan(&name); err != nil {
			return nil, err
		}
		i := slices.IndexFunc(steps, func(s step) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("the database was written by a newer Postern (schema %q): upgrade this one", name)
		}
		steps = slices.Delete(steps, i, i+1)
	}
	return steps, rows.Err()
}

// names returns the one column of text that query selects.
func names(ctx context.Context, pool *sql.DB, query string) ([]string, error) {
	rows, err := pool.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []string
	for rows.Next() {
		var name string
		if err := rows.Scan(&name); err != nil {
			return nil, err
		}
		all = append(all, name)
	}
	return all, rows.Err()
}
