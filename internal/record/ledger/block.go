package ledger

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// A log is stored in blocks, each a complete subtree. An entry is first a row of
// its own. Once its block is full, the rows are packed into one and indexed.
const (
	blockLevel = 8
	blockSize  = 1 << blockLevel
)

var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		// The tree checks the content. Only unknown options fail.
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil)
		return d
	})
)

// An unpacked entry is a row of ledger_entries. A missing one is zero.
type unpacked struct {
	receiptID    *string
	terms        string
	hashes, line []byte
}

// A source is where unpacked entries are kept.
type source struct{ table, columns string }

var newEntries = source{"ledger_entries", "place, receipt_id, terms, hashes, line, short"}

// read returns a block's rows, or nil if it has none. It puts their lines in text, if they fit.
func (from source) read(q store.Querier, block int64, text []byte) (entries []unpacked, err error) {
	first := block * blockSize
	var at int64
	var e unpacked
	var plain, short sql.RawBytes
	text = text[:0]
	rows, err := q.Query("SELECT "+from.columns+" FROM "+from.table+" WHERE place >= $1 AND place < $2", first, first+blockSize)
	err = store.Each(rows, err, func() error {
		if err := rows.Scan(&at, &e.receiptID, &e.terms, &e.hashes, &plain, &short); err != nil {
			return err
		}
		// One that does not expand is missing.
		text, _ = expand(append(text[len(text):], plain...), short)
		e.line = text
		if entries == nil {
			entries = make([]unpacked, blockSize)
		}
		entries[at-first] = e
		return nil
	})
	return entries, err
}

// unpack returns the lines of a packed block.
func unpack(packed []byte) ([][]byte, error) {
	text, err := decompressor().DecodeAll(packed, nil)
	if err != nil {
		return nil, err
	}
	lines := bytes.Split(text, []byte("\n"))
	if len(lines) != blockSize {
		return nil, fmt.Errorf("%d lines", len(lines))
	}
	return lines, nil
}

// keepPacking packs this replica's blocks as they fill. Until it has, their
// entries are read from their rows, so a failure only delays it.
func (l *Ledger) keepPacking(ctx context.Context) {
	for {
		logs, err := l.logs(ctx)
		for _, g := range logs {
			if g.number == l.number {
				err = l.packLog(ctx, newEntries, g)
			}
		}
		if err != nil && ctx.Err() == nil {
			l.opts.Log.Warn("the log's newest entries were not compressed, and will be later", "error", err)
		}
		select {
		case <-l.blockFilled:
		case <-ctx.Done():
			return
		}
	}
}

// packLog packs every full block of a log that still has rows.
func (l *Ledger) packLog(ctx context.Context, from source, g log) error {
	var first int64
	err := l.db.QueryRow(ctx, "SELECT place FROM "+from.table+" WHERE place >= $1 ORDER BY place LIMIT 1", place(g.number, 0)).Scan(&first)
	if errors.Is(err, store.ErrNoRows) {
		return nil
	}
	for block := first / blockSize; block < place(g.number, g.Tree.Size)/blockSize && err == nil; block++ {
		if err = l.pack(ctx, from, block); err == nil && from == oldEntries {
			err = l.db.ShortenLog()
		}
	}
	return err
}

// pack replaces a full block's rows with one, and indexes them. It keeps whatever
// bytes they hold: if those were changed, reading the block will show it.
func (l *Ledger) pack(ctx context.Context, from source, block int64) error {
	entries, err := from.read(l.db.Reader(ctx), block, l.packing.lines)
	if err != nil || entries == nil {
		return err
	}
	l.packing.text = l.packing.text[:0]
	index := blockIndex{}
	var ids []any
	for i, e := range entries {
		if l.packing.text = append(append(l.packing.text, e.line...), '\n'); e.terms == "" {
			if parsed, err := receipt.ParseEntry(e.line); err == nil {
				e.terms = termsOf(parsed)
			}
		}
		index.add(i, e.terms)
		if e.receiptID != nil {
			ids = append(ids, *e.receiptID, block*blockSize+int64(i))
		}
	}
	l.packing.lines = slices.Grow(l.packing.lines, len(l.packing.text))
	l.packing.packed = compressor().EncodeAll(l.packing.text[:len(l.packing.text)-1], l.packing.packed[:0])
	hashes := append([]byte{}, entries[blockSize-1].hashes...)
	return l.db.WriteLocking(ctx, store.Written, nil, func(tx *store.Tx) error {
		// Two replicas may be upgrading at once.
		if added, err := tx.ExecLikely(1, "INSERT INTO ledger_blocks VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", block, hashes, l.packing.packed); err != nil || added == 0 {
			return err
		}
		return errors.Join(index.insert(tx, block), l.ids.file(tx, ids),
			tx.Send("DELETE FROM "+from.table+" WHERE place >= $1 AND place < $2", block*blockSize, (block+1)*blockSize))
	})
}
