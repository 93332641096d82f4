package ledger

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/receipt"
)

// Expand lets the tests outside the package read rows.
var Expand = expand

func TestALineOfAnyLengthComesBackFromItsShortForm(t *testing.T) {
	for _, length := range []int{0, 1, 2000, shortenTo - 200, shortenTo - 100, shortenTo, 1 << 20} {
		e, err := receipt.NewEvent("note", map[string]string{"text": strings.Repeat("x", length)}, nil)
		if err != nil {
			t.Fatal(err)
		}
		r, err := render(e)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := expand([]byte("before"), r.short); err != nil || string(got) != "before"+string(r.line) {
			t.Errorf("a line of %d bytes came back as %d: %v", len(r.line), len(got), err)
		}
	}
}

func TestTheSampleThatStoredRowsDependOnIsUnchanged(t *testing.T) {
	if got := fmt.Sprintf("%x", sha256.Sum256([]byte(sample))); got != "6c080ce6ffeef7aec805980de95ecca5cca207ca07e1643a6b2ca6407e0f6a55" {
		t.Errorf("its digest is %s", got)
	}
}
