package ledger

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

// A term asks for a field that has a name.
type term struct {
	field, name string
	pattern     bool // in the name, * matches any run of characters, and case is ignored
}

func (t term) fits(name string) bool {
	return column(name) == column(t.name) || t.pattern && receipt.Matches(strings.ToLower(t.name), strings.ToLower(name))
}

// A condition holds for an entry that has any of its terms.
type condition []term

// wordCondition returns what one of Filter.Words asks.
func wordCondition(word string) (c condition) {
	for _, field := range []string{fieldSession, fieldPeer, fieldRequest} {
		c = append(c, term{field, word, false})
	}
	for _, field := range []string{fieldTag, fieldStatus, fieldDecision, fieldKind} {
		c = append(c, term{field, strings.ToLower(word), false})
	}
	for _, field := range []string{fieldTool, fieldAgent, fieldApprover, fieldRule, fieldEvent} {
		c = append(c, term{field, "*" + word + "*", true})
	}
	return append(c, term{fieldWorkspace, word, true})
}

func (c condition) holds(e *receipt.Entry) bool {
	for field, name := range fieldsOf(e) {
		if slices.ContainsFunc(c, func(t term) bool { return t.field == field && t.fits(name) }) {
			return true
		}
	}
	return false
}

// selectNames steps from each of a field's names to the next, past all its blocks.
const selectNames = `WITH RECURSIVE names (name) AS (SELECT min(name) FROM ledger_terms WHERE field = $1
	UNION ALL SELECT (SELECT min(t.name) FROM ledger_terms t WHERE t.field = $1 AND t.name > names.name) FROM names WHERE name IS NOT NULL)
	SELECT name FROM names WHERE name IS NOT NULL`

// spellOut returns the condition as the index knows it, with no patterns.
func (c condition) spellOut(q store.Querier) (exact condition, _ error) {
	for _, t := range c {
		if !t.pattern {
			exact = append(exact, term{t.field, indexed(t.name), false})
			continue
		}
		names, err := store.Column[string](q.Query(selectNames, t.field))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if t.fits(name) || name == indexed(t.name) {
				exact = append(exact, term{t.field, name, false})
			}
		}
	}
	return exact, nil
}

// lookUp returns the entries that a spelt-out condition holds for, in the packed blocks [from, to).
func (c condition) lookUp(q store.Querier, from, to int64) (map[int64]members, error) {
	found := map[int64]members{}
	for _, t := range c {
		rows, err := q.Query("SELECT block, members FROM ledger_terms WHERE field = $1 AND name = $2 AND block >= $3 AND block < $4", t.field, t.name, from, to)
		if err := store.Each(rows, err, func() error {
			var block int64
			var stored []byte
			err := rows.Scan(&block, &stored)
			union := found[block]
			for i := range min(len(stored), len(union)) {
				union[i] |= stored[i]
			}
			found[block] = union
			return err
		}); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// lookUpAll is lookUp for the entries that meet every one of some conditions.
func lookUpAll(q store.Querier, conditions []condition, from, to int64) (found map[int64]members, err error) {
	for _, c := range conditions {
		next, err := c.lookUp(q, from, to)
		if err != nil {
			return nil, err
		}
		low, high := to, from
		for block, both := range next {
			for i, earlier := 0, found[block]; found != nil && i < len(both); i++ {
				both[i] &= earlier[i]
			}
			if next[block] = both; both == (members{}) {
				delete(next, block)
			} else {
				low, high = min(low, block), max(high, block+1)
			}
		}
		found, from, to = next, low, high
	}
	return found, nil
}
