package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// A reader reads one log up to one head, and checks what it reads against it.
type reader struct {
	log
	db     store.Querier
	ends   map[int64][]byte // the hashes of each block's last entry; nearby proofs share most
	blocks [2]*block        // the last two that were read
}

// A block is up to blockSize entries as they are stored.
type block struct {
	first   int64 // seq
	lines   [][]byte
	hashes  [][]byte // of each entry; nil for a packed block, until they are wanted
	checked bool
}

func (l *Ledger) reader(ctx context.Context, g log) *reader {
	return &reader{log: g, db: l.db.Reader(ctx), ends: map[int64][]byte{}}
}

func (r *reader) altered(seq int64, how string) error {
	return fmt.Errorf("%w: entry %d of %s %s", ErrAltered, seq, r.Log, how)
}

func (r *reader) blockAltered(b *block) error {
	return fmt.Errorf("%w: entries %d to %d of %s are not what was written", ErrAltered, b.first, min(b.first+blockSize, r.Tree.Size)-1, r.Log)
}

// load returns the block that holds an entry, unchecked.
func (r *reader) load(seq int64) (*block, error) {
	b := &block{first: seq - seq%blockSize}
	for _, known := range r.blocks {
		if known != nil && known.first == b.first {
			return known, nil
		}
	}
	// Rows first: once they are gone, the packed block is there.
	number := place(r.number, seq) / blockSize
	entries, err := newEntries.read(r.db, number, nil)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		b.lines, b.hashes = append(b.lines, e.line), append(b.hashes, e.hashes)
	}
	if entries == nil {
		var packed []byte
		if err := r.db.QueryRow("SELECT lines FROM ledger_blocks WHERE block = $1", number).Scan(&packed); err != nil && !errors.Is(err, store.ErrNoRows) {
			return nil, err
		}
		if b.lines, err = unpack(packed); err != nil {
			return nil, r.blockAltered(b)
		}
	}
	b.lines = b.lines[:min(blockSize, r.Tree.Size-b.first)]
	r.blocks = [2]*block{b, r.blocks[0]}
	return b, nil
}

// hashLines returns the tree of a block's lines alone, and the hashes that each completes.
func (b *block) hashLines() (t tree, hashes [][]byte) {
	hashes = make([][]byte, len(b.lines))
	for i, line := range b.lines {
		t, hashes[i] = t.push(line)
	}
	return t, hashes
}

// line returns the log's entry at seq, which is known to be what was written.
func (r *reader) line(seq int64) ([]byte, error) {
	if seq >= r.Tree.Size {
		return nil, r.altered(seq, "was never written")
	}
	b, err := r.load(seq)
	if err == nil && !b.checked {
		err = r.check(b)
	}
	if err != nil {
		return nil, err
	}
	return b.lines[seq-b.first], nil
}

// entry is line, parsed.
func (r *reader) entry(seq int64) (*receipt.Entry, error) {
	line, err := r.line(seq)
	if err != nil {
		return nil, err
	}
	return receipt.ParseEntry(line)
}

// check refuses a block whose lines do not hash to the log's head.
func (r *reader) check(b *block) (err error) {
	t, hashes := b.hashLines()
	for i, line := range b.lines {
		if len(line) == 0 {
			return r.altered(b.first+int64(i), "is missing")
		} else if b.hashes != nil && !bytes.HasPrefix(b.hashes[i], hashes[i]) {
			return r.altered(b.first+int64(i), "is not what was written")
		}
	}
	if t.Size < blockSize { // the log's last
		b.checked = bytes.HasSuffix(r.Tree.Peaks, t.Peaks)
	} else if b.checked, err = r.leadsToPeak(b.first/blockSize, t.root()); err != nil {
		return err
	}
	if !b.checked {
		return r.blockAltered(b)
	}
	return nil
}

// leadsToPeak reports whether hash is the nth block's in the head's tree.
func (r *reader) leadsToPeak(n int64, hash tlog.Hash) (bool, error) {
	level := blockLevel
	for ; n^1 < r.Tree.Size>>level; level, n = level+1, n/2 {
		sibling, err := r.hash(level, n^1)
		if err != nil {
			return false, err
		}
		if n&1 == 0 {
			hash = tlog.NodeHash(hash, sibling)
		} else {
			hash = tlog.NodeHash(sibling, hash)
		}
	}
	largerPeaks := bits.OnesCount64(uint64(r.Tree.Size >> (level + 1)))
	return hash == tlog.Hash(r.Tree.Peaks[largerPeaks*tlog.HashSize:]), nil
}

// hash returns the hash of the nth subtree at a level, as stored and unchecked.
func (r *reader) hash(level int, n int64) (tlog.Hash, error) {
	seq := (n+1)<<level - 1
	stored, known := r.ends[seq]
	switch {
	case level < blockLevel:
		b, err := r.load(seq)
		if err != nil {
			return tlog.Hash{}, err
		}
		if b.hashes == nil {
			_, b.hashes = b.hashLines()
		}
		stored = b.hashes[seq-b.first]
	case !known:
		at := place(r.number, seq)
		err := r.db.QueryRow("SELECT hashes FROM ledger_blocks WHERE block = $1 UNION ALL SELECT hashes FROM ledger_entries WHERE place = $2",
			at/blockSize, at).Scan(&stored)
		if err != nil && !errors.Is(err, store.ErrNoRows) {
			return tlog.Hash{}, err
		}
		r.ends[seq] = stored
	}
	if len(stored) < (level+1)*tlog.HashSize {
		return tlog.Hash{}, r.altered(seq, "is missing")
	}
	return tlog.Hash(stored[level*tlog.HashSize:]), nil
}

// ReadHashes implements tlog.HashReader.
func (r *reader) ReadHashes(indexes []int64) (hashes []tlog.Hash, err error) {
	hashes = make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		if hashes[i], err = r.hash(tlog.SplitStoredHashIndex(index)); err != nil {
			return nil, err
		}
	}
	return hashes, nil
}

// extends reports whether the log began with the tree of this size and root.
func (r *reader) extends(size int64, root tlog.Hash) (bool, error) {
	if size < 1 || size > r.Tree.Size {
		return size == 0, nil
	}
	proof, err := tlog.ProveTree(r.Tree.Size, size, r)
	return err == nil && tlog.CheckTree(proof, r.Tree.Size, r.Tree.root(), size, root) == nil, err
}

// read yields the lines with from <= seq < to.
func (r *reader) read(from, to int64, yield func(line []byte) error) error {
	for seq := from; seq < to; seq++ {
		line, err := r.line(seq)
		if err == nil {
			err = yield(line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// seqAt returns the seq of the first entry that is not before t, or the log's
// size. Times rise along a log, so it needs no index.
func (r *reader) seqAt(t time.Time) (int64, error) {
	low, high := int64(0), r.Tree.Size
	for low < high {
		middle := (low + high) / 2
		b, err := r.load(middle) // unchecked: an export's neighbours show that its range is right
		if err != nil {
			return 0, err
		}
		e, err := receipt.ParseEntry(b.lines[middle-b.first])
		if err != nil {
			return 0, r.altered(middle, "is missing or changed")
		}
		if e.Time.Before(t) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, nil
}

// span returns the entries in [since, until), where a zero time sets no bound.
func (r *reader) span(since, until time.Time) (from, to int64, err error) {
	to = r.Tree.Size
	if !since.IsZero() {
		if from, err = r.seqAt(since); err != nil {
			return 0, 0, err
		}
	}
	if !until.IsZero() {
		to, err = r.seqAt(until)
	}
	return from, max(from, to), err
}
