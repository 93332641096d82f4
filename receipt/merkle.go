package receipt

import (
	"iter"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// subtrees yields the level and first leaf of the fewest complete subtrees (RFC
// 6962, section 2.1) that cover the leaves [from, to).
func subtrees(from, to int64) iter.Seq2[int, int64] {
	return func(yield func(int, int64) bool) {
		for at := from; at < to; {
			level := min(bits.TrailingZeros64(uint64(at)), bits.Len64(uint64(to-at))-1)
			if !yield(level, at) {
				return
			}
			at += 1 << level
		}
	}
}

// subtreeHashes returns the hashes that stand for the leaves [from, to).
func subtreeHashes(from, to int64, hashes tlog.HashReader) ([]tlog.Hash, error) {
	var indexes []int64
	for level, at := range subtrees(from, to) {
		indexes = append(indexes, tlog.StoredHashIndex(level, at>>level))
	}
	if len(indexes) == 0 {
		return nil, nil
	}
	return hashes.ReadHashes(indexes)
}

// A frontier is a growing Merkle tree, held as the roots of its complete subtrees.
type frontier struct {
	size  int64
	roots []tlog.Hash // largest first
}

// add appends a complete subtree, whose width must divide the tree's size. A leaf has level 0.
func (f *frontier) add(level int, hash tlog.Hash) {
	for n := f.size >> level; n&1 == 1; n >>= 1 {
		last := len(f.roots) - 1
		hash, f.roots = tlog.NodeHash(f.roots[last], hash), f.roots[:last]
	}
	f.roots = append(f.roots, hash)
	f.size += 1 << level
}

// root returns the tree's hash. The tree must not be empty.
func (f *frontier) root() tlog.Hash {
	hash := f.roots[len(f.roots)-1]
	for i := len(f.roots) - 2; i >= 0; i-- {
		hash = tlog.NodeHash(f.roots[i], hash)
	}
	return hash
}
