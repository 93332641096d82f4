package origin

import (
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/text/unicode/norm"

	"github.com/postern/postern/internal/limits"
	"github.com/postern/postern/internal/visible"
)

// What the model supplied is remembered without types, so that it holds under
// any later policy: a digest of each run of letters and digits, and of each two
// runs that only punctuation parts. A value counts as supplied if all of its
// digests are there. A collision can only make one more value count, so the
// digest is FNV-1a, for speed.
const (
	fnvStart = 2166136261
	fnvPrime = 16777619

	// shortValue is the longest string that is also remembered with its spaces
	// and punctuation left out, as a server might store an account number.
	shortValue = 128
)

// eachWord calls f for each run of letters and digits in s, with its digest,
// ignoring case, and with whether it follows the last run without a space.
func eachWord(s string, f func(digest uint32, joined bool)) {
	if !isASCII(s) {
		s = norm.NFKC.String(s)
	}
	h, inWord, joined := uint32(fnvStart), false, false
	for i := 0; i < len(s); {
		r, size, letter, alone := rune(s[i]), 1, alphanumeric(s[i]), false
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRuneInString(s[i:])
			if visible.Hidden(r) && !unicode.IsSpace(r) {
				i += size
				continue
			}
			r, letter, alone = unicode.ToLower(r), unicode.In(r, unicode.L, unicode.M, unicode.N), unspaced(r)
		}
		i += size
		if inWord && (!letter || alone) {
			f(h, joined)
			h, inWord, joined = fnvStart, false, true
		}
		switch {
		case letter && alone:
			f((h^uint32(r))*fnvPrime, joined)
			joined = true
		case letter:
			if r < utf8.RuneSelf {
				r |= 0x20
			}
			h, inWord = (h^uint32(r))*fnvPrime, true
		case r <= ' ':
			joined = false
		}
	}
	if inWord {
		f(h, joined)
	}
}

// eachDigest calls f for each word of s and each joined pair of words.
func eachDigest(s string, f func(uint32)) {
	var last uint32
	eachWord(s, func(word uint32, joined bool) {
		f(word)
		if joined {
			f((last*fnvPrime+1)*fnvPrime ^ word)
		}
		last = word
	})
}

// squashed returns the digest that s would have as a single word.
func squashed(s string) uint32 {
	h := uint32(fnvStart)
	for _, r := range s {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			h = (h ^ uint32(unicode.ToLower(r))) * fnvPrime
		}
	}
	return h
}

// digests returns the digests of some strings, most repeats left out.
func digests(texts []string) []uint32 {
	var list []uint32
	var recent [1024]uint32
	add := func(d uint32) {
		if slot := &recent[d*0x9e3779b1>>22]; *slot != d || d == 0 {
			*slot = d
			list = append(list, d)
		}
	}
	for _, s := range texts {
		eachDigest(s, add)
		if len(s) <= shortValue {
			add(squashed(s))
		}
		if !strings.ContainsAny(s, `%&\`) {
			continue
		}
		for word := range strings.FieldsSeq(s) {
			if plain, err := url.PathUnescape(word); err == nil && plain != word {
				eachDigest(plain, add)
			}
			if strings.Contains(word, ";") && strings.Contains(word, "&#") {
				eachDigest(unescapeMarkup(word), add)
			}
		}
	}
	return list
}

// spellings returns the ways in which the model may have written a value that a
// server gave back in normal form.
func spellings(t Type, value string) []string {
	if _, bare, ok := strings.Cut(value, "://"); ok && t == URL {
		value = bare
	}
	list := []string{value}
	if t == URL || t == Host {
		list = append(list, strings.TrimPrefix(value, "www."))
	}
	if strings.Contains(value, "xn--") {
		labels := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune("@.:/", r) })
		if plain, err := idna.ToUnicode(strings.Join(labels, ".")); err == nil {
			list = append(list, plain)
		}
	}
	if plain, err := url.PathUnescape(value); err == nil && plain != value {
		list = append(list, plain)
	}
	return list
}

// filter is a set of digests that never forgets one. It starts exact and turns
// into a Bloom filter, which when full claims to hold everything.
type filter struct {
	exact map[uint32]struct{}
	bits  []byte
}

func probes(d uint32) (at [4]uint32) {
	x := uint64(d) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	for i := range at {
		at[i] = (uint32(x>>40) + uint32(i)*(uint32(x>>16)|1)) % (limits.OriginFilterBytes * 8)
	}
	return at
}

func (f *filter) add(list []uint32) {
	if f.bits == nil && len(f.exact)+len(list) > limits.OriginExactDigests {
		f.spill()
	}
	if f.bits == nil && f.exact == nil {
		f.exact = map[uint32]struct{}{}
	}
	for _, d := range list {
		if f.bits == nil {
			f.exact[d] = struct{}{}
			continue
		}
		for _, at := range probes(d) {
			f.bits[at/8] |= 1 << (at % 8)
		}
	}
}

func (f *filter) spill() {
	list := f.list()
	f.exact, f.bits = nil, make([]byte, limits.OriginFilterBytes)
	f.add(list)
}

func (f *filter) merge(bits []byte) {
	if f.bits == nil {
		f.spill()
	}
	for i, b := range bits {
		f.bits[i] |= b
	}
}

func (f *filter) list() []uint32 {
	list := make([]uint32, 0, len(f.exact))
	for d := range f.exact {
		list = append(list, d)
	}
	slices.Sort(list)
	return list
}

func (f *filter) has(d uint32) bool {
	if f.bits == nil {
		_, ok := f.exact[d]
		return ok
	}
	for _, at := range probes(d) {
		if f.bits[at/8]&(1<<(at%8)) == 0 {
			return false
		}
	}
	return true
}

// holds reports whether the whole of s was supplied.
func (f *filter) holds(s string) bool {
	all := true
	eachDigest(s, func(d uint32) { all = all && f.has(d) })
	return all || f.has(squashed(s))
}

// composes reports whether every word of s was supplied, in whatever order.
func (f *filter) composes(s string) bool {
	all := true
	eachWord(s, func(d uint32, _ bool) { all = all && f.has(d) })
	return all || f.has(squashed(s))
}
