-- A new entry is kept here, compressed, and its line is empty.
ALTER TABLE ledger_entries ADD COLUMN short BYTEA;
