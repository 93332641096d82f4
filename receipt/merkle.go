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
