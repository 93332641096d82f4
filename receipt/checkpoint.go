package receipt

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// A Checkpoint is a log's signed head, in the format of c2sp.org/tlog-checkpoint:
// origin, size and root hash, then one extension line, "time" and an RFC 3339 time.
// It may gain extension lines after that one; readers ignore them.
type Checkpoint struct {
	Log  string
	Size int64
	Root tlog.Hash
	Time time.Time // no later entry of the log is older than this
}

// Sign returns the checkpoint as a signed note.
func (c Checkpoint) Sign(signer note.Signer) ([]byte, error) {
	text := fmt.Sprintf("%s\n%d\n%s\ntime %s\n", c.Log, c.Size, c.Root, c.Time.UTC().Format(time.RFC3339Nano))
	return note.Sign(&note.Note{Text: text}, signer)
}

// ParseCheckpoint reads a signed checkpoint without checking its signature.
func ParseCheckpoint(signed []byte) (Checkpoint, error) {
	text, _, hasSignature := strings.Cut(string(signed), "\n\n")
	lines := strings.Split(text, "\n")
	if !hasSignature || len(lines) < 4 {
		return Checkpoint{}, errors.New("not a checkpoint: expected a log's name, size, hash and time, a blank line and a signature")
	}
	size, sizeErr := strconv.ParseUint(lines[1], 10, 62)
	root, rootErr := tlog.ParseHash(lines[2])
	at, timeErr := time.Parse("time "+time.RFC3339, lines[3])
	if err := errors.Join(sizeErr, rootErr, timeErr); err != nil {
		return Checkpoint{}, fmt.Errorf("not a checkpoint: %w", err)
	}
	return Checkpoint{Log: lines[0], Size: int64(size), Root: root, Time: at}, nil
}

// OpenCheckpoint reads a checkpoint that one of the given log keys signed.
func OpenCheckpoint(signed []byte, keys ...string) (Checkpoint, error) {
	verifiers := make([]note.Verifier, len(keys))
	for i, key := range keys {
		var err error
		if verifiers[i], err = note.NewVerifier(key); err != nil {
			return Checkpoint{}, err
		}
	}
	if _, err := note.Open(signed, note.VerifierList(verifiers...)); err != nil {
		return Checkpoint{}, fmt.Errorf("not signed by the log's key: %w", err)
	}
	return ParseCheckpoint(signed)
}
