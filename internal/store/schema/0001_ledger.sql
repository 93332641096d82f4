-- One row for each log: its sealed head.
CREATE TABLE ledger_logs (id TEXT PRIMARY KEY, head BYTEA NOT NULL);
