package receipt_test

import (
	"testing"

	"github.com/postern/postern/receipt"
)

func TestDigestsAreOfTheBytesAndOfTheCanonicalForm(t *testing.T) {
	for args, canonical := range map[string]string{
		``:                 `{}`,
		`{"a":1,"b":2}`:    `{"a":1,"b":2}`,
		`{"b":2, "a":1.0}`: `{"a":1,"b":2}`,
		`{"a":"\u0041"}`:   `{"a":"A"}`,
	} {
		exact, hash := receipt.Digests([]byte(args))
		if exact != receipt.ExactDigest([]byte(args)) || hash != receipt.ExactDigest([]byte(canonical)) {
			t.Errorf("%s: %s, %s", args, exact, hash)
		}
	}
}
