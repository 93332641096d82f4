package receipt

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ArgumentsHash returns a receipt's arguments_hash: the SHA-256 of the RFC 8785
// form of args. Absent arguments count as {}. The RFC reads numbers as doubles,
// so distinct large integers can share a hash; approvals bind [ExactDigest].
func ArgumentsHash(args jsontext.Value) (string, error) {
	canonical, err := canonicalArguments(args)
	if err != nil {
		return "", err
	}
	return hexDigest(canonical), nil
}

// Digests returns what an entry holds of valid JSON arguments: their [ExactDigest] and
// their [ArgumentsHash]. RFC 8785 has no form for a number past the range of a
// double, so arguments with one get the first for both.
func Digests(args jsontext.Value) (exact, hash string) {
	exact = ExactDigest(args)
	if canonical, err := canonicalArguments(args); err == nil && !bytes.Equal(canonical, args) {
		return exact, hexDigest(canonical)
	}
	return exact, exact
}

func canonicalArguments(args jsontext.Value) ([]byte, error) {
	// Unlike Value.Canonicalize, this makes one copy however large args is.
	canonical := bytes.NewBuffer(make([]byte, 0, len(args)+len(args)/3+64))
	enc := encoders.Get().(*jsontext.Encoder)
	defer encoders.Put(enc)
	defer enc.Reset(io.Discard)
	enc.Reset(canonical, rfc8785)
	if err := enc.WriteValue(orEmptyObject(args)); err != nil {
		return nil, fmt.Errorf("arguments have no RFC 8785 form: %w", err)
	}
	return bytes.TrimSuffix(canonical.Bytes(), []byte("\n")), nil
}

var (
	rfc8785  = json.JoinOptions(jsontext.CanonicalizeRawInts(true), jsontext.CanonicalizeRawFloats(true), jsontext.ReorderRawObjects(true))
	encoders = sync.Pool{New: func() any { return new(jsontext.Encoder) }}
)

// ExactDigest returns the SHA-256 of exactly the bytes of args. Absent arguments count as {}.
func ExactDigest(args jsontext.Value) string { return hexDigest(orEmptyObject(args)) }

// DestinationDigest returns what stands in the log for a normalised destination.
func DestinationDigest(destination string) string { return hexDigest([]byte(destination)) }

// SubjectDigest returns the SHA-256 of subject as canonical JSON: RFC 8785,
// except that numbers keep their digits.
func SubjectDigest(subject any) (string, error) {
	text, err := json.Marshal(subject)
	if err == nil {
		err = (*jsontext.Value)(&text).Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false))
	}
	if err != nil {
		return "", fmt.Errorf("the subject cannot be signed: %w", err)
	}
	return hexDigest(text), nil
}

func orEmptyObject(v jsontext.Value) jsontext.Value {
	if len(v) == 0 {
		return jsontext.Value("{}")
	}
	return v
}

func hexDigest(b []byte) string {
	sum := sha256.Sum256(b)
	var text [2 * sha256.Size]byte
	return string(hex.AppendEncode(text[:0], sum[:]))
}
