package receipt

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// An Export is a consistent snapshot of an installation's logs, and the part of
// them to show: everything, a range of time, or one receipt.
//
// It is written as JSON Lines: a header, each log's checkpoint, cited entries
// with their inclusion proofs, each log's run of entries, and a signature over
// all those lines. Any change to these lines raises the header's format number,
// and the verifier keeps reading every earlier one.
type Export struct {
	Time         time.Time
	Since, Until time.Time // a range of Entry.Time, [Since, Until); either may be zero
	ReceiptID    string    // or one receipt

	// Control is the line of every control entry, in chain order.
	Control [][]byte
	// Grants is the line of every event that gives or ends a grant that an exported
	// action may name. More do no harm. The whole of a single log needs none.
	Grants [][]byte

	Logs   []ExportLog // all of them, even those with nothing to show
	Signer note.Signer // the current key of any of the logs
}

// An ExportLog is one log of an [Export].
type ExportLog struct {
	Checkpoint []byte // signed by the log's current key; covers its entries in Control and Grants
	Hashes     tlog.HashReader

	// The entries to show are those with From <= Seq < To. For a range with none,
	// both are the Seq of the first later entry, or the log's size.
	From, To int64

	// Read yields the entries with from <= Seq < to, in order.
	Read func(from, to int64, yield func(Stored) error) error
}

// Stored is an entry's line and, if they are to be exported, its action's
// arguments and the private inputs of its decision.
type Stored struct {
	Line      []byte
	Arguments jsontext.Value
	Private   jsontext.Value
}

const exportFormat = 1

// The kinds of an export's lines that are not entries.
const (
	kindHeader     Kind = "export"
	kindCheckpoint Kind = "checkpoint"
	kindCited      Kind = "cited"
	kindRun        Kind = "run"
	kindArguments  Kind = "arguments"
	kindEnd        Kind = "end"
)

type headerLine struct {
	Kind      Kind      `json:"kind"`
	Format    int       `json:"format"`
	Time      time.Time `json:"time"`
	Since     time.Time `json:"since,omitzero"`
	Until     time.Time `json:"until,omitzero"`
	ReceiptID string    `json:"receipt_id,omitzero"`
}

func (h *headerLine) isRange() bool { return !h.Since.IsZero() || !h.Until.IsZero() }
func (h *headerLine) isWhole() bool { return !h.isRange() && h.ReceiptID == "" }

type checkpointLine struct {
	Kind Kind   `json:"kind"`
	Note string `json:"note"`
}

// A citedLine is an entry that the runs depend on, with its RFC 6962 inclusion proof.
type citedLine struct {
	Kind  Kind           `json:"kind"`
	Entry jsontext.Value `json:"entry"`
	Path  []tlog.Hash    `json:"path"`
}

// A runLine opens a log's entries [From, To). Before and After are the lines on
// either side of a range of time, which show that it is complete. Left and
// Right are the subtree hashes that stand for the rest of the log.
type runLine struct {
	Kind   Kind        `json:"kind"`
	Log    string      `json:"log"`
	From   int64       `json:"from"`
	To     int64       `json:"to"`
	Left   []tlog.Hash `json:"left,omitempty"`
	Before string      `json:"before,omitzero"`
	After  string      `json:"after,omitzero"`
	Right  []tlog.Hash `json:"right,omitempty"`
}

// An argumentsLine follows its action. Arguments is a string so that it keeps the exact bytes.
type argumentsLine struct {
	Kind      Kind           `json:"kind"`
	Arguments string         `json:"arguments"`
	Private   jsontext.Value `json:"private,omitzero"`
}

// An endLine is the last. It holds a log key's Ed25519 signature of endMessage.
type endLine struct {
	Kind      Kind   `json:"kind"`
	Signature []byte `json:"signature"`
}

// endMessage is what the last line signs, given the hash of all lines before it.
func endMessage(lines hash.Hash) []byte {
	return fmt.Appendf(nil, "postern export v1\n%x\n", lines.Sum(nil))
}

// Write streams the export to w. What it has written when it fails does not verify.
func (x *Export) Write(w io.Writer) error {
	out := &exportWriter{
		Export: x, out: bufio.NewWriterSize(w, 64<<10), sum: sha256.New(),
		header: headerLine{kindHeader, exportFormat, x.Time.UTC(), x.Since.UTC(), x.Until.UTC(), x.ReceiptID},
	}
	for _, part := range []func() error{out.head, out.citations, out.runs, out.end} {
		if err := part(); err != nil {
			return fmt.Errorf("writing the export: %w", err)
		}
	}
	return out.out.Flush()
}

type exportWriter struct {
	*Export
	out    *bufio.Writer
	sum    hash.Hash
	header headerLine
	heads  []Checkpoint // of Logs
}

func (w *exportWriter) line(line []byte) error {
	w.sum.Write(line)
	w.sum.Write([]byte{'\n'})
	_, _ = w.out.Write(line) // the error is sticky
	return w.out.WriteByte('\n')
}

func (w *exportWriter) marshal(v any) error {
	line, err := json.Marshal(v, jsontext.PreserveRawStrings(true))
	if err != nil {
		return err
	}
	return w.line(line)
}

func (w *exportWriter) head() error {
	if w.header.isRange() && w.ReceiptID != "" {
		return errors.New("choose a range or one receipt, not both")
	}
	if err := w.marshal(&w.header); err != nil {
		return err
	}
	for _, log := range w.Logs {
		head, err := ParseCheckpoint(log.Checkpoint)
		if err != nil {
			return err
		}
		w.heads = append(w.heads, head)
		if err := w.marshal(checkpointLine{kindCheckpoint, string(log.Checkpoint)}); err != nil {
			return err
		}
	}
	return nil
}

func (w *exportWriter) citations() error {
	for _, lines := range [][][]byte{w.Control, w.Grants} {
		for _, line := range lines {
			if err := w.cite(line); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *exportWriter) cite(line []byte) error {
	e, err := ParseEntry(line)
	if err != nil {
		return err
	}
	for i, head := range w.heads {
		if head.Log != e.Log {
			continue
		}
		if w.header.isWhole() && len(w.Logs) == 1 {
			return nil // the one run has every entry before it is needed
		}
		path, err := tlog.ProveRecord(head.Size, e.Seq, w.Logs[i].Hashes)
		if err != nil {
			return fmt.Errorf("entry %d of log %s: %w", e.Seq, e.Log, err)
		}
		return w.marshal(citedLine{kindCited, line, path})
	}
	return fmt.Errorf("log %s is missing", e.Log)
}

func (w *exportWriter) runs() error {
	for i, log := range w.Logs {
		if w.ReceiptID != "" && log.From == log.To {
			continue
		}
		run, err := w.frame(log, w.heads[i])
		if err == nil {
			err = w.marshal(run)
		}
		if err == nil {
			err = readExactly(log, log.From, log.To, w.entry)
		}
		if err != nil {
			return fmt.Errorf("log %s: %w", w.heads[i].Log, err)
		}
	}
	return nil
}

// frame returns the line that ties a run to its log's checkpoint.
func (w *exportWriter) frame(log ExportLog, head Checkpoint) (run runLine, err error) {
	run = runLine{Kind: kindRun, Log: head.Log, From: log.From, To: log.To}
	from, to := log.From, log.To
	if from < 0 || from > to || to > head.Size {
		return run, fmt.Errorf("entries %d to %d are not among its %d", from, to, head.Size)
	}
	var beforeErr, afterErr, leftErr, rightErr error
	if w.header.isRange() && from > 0 {
		from--
		beforeErr = readExactly(log, from, from+1, func(s Stored) error { run.Before = string(s.Line); return nil })
	}
	if w.header.isRange() && to < head.Size {
		to++
		afterErr = readExactly(log, to-1, to, func(s Stored) error { run.After = string(s.Line); return nil })
	}
	run.Left, leftErr = subtreeHashes(0, from, log.Hashes)
	run.Right, rightErr = subtreeHashes(to, head.Size, log.Hashes)
	return run, errors.Join(beforeErr, afterErr, leftErr, rightErr)
}

func readExactly(log ExportLog, from, to int64, yield func(Stored) error) error {
	next := from
	err := log.Read(from, to, func(s Stored) error { next++; return yield(s) })
	if err == nil && next != to {
		return fmt.Errorf("%d entries are stored where %d belong", next-from, to-from)
	}
	return err
}

func (w *exportWriter) entry(s Stored) error {
	if err := w.line(s.Line); err != nil || len(s.Arguments) == 0 {
		return err
	}
	if len(s.Private) == 0 {
		s.Private = nil
	}
	return w.marshal(argumentsLine{kindArguments, string(s.Arguments), s.Private})
}

func (w *exportWriter) end() error {
	signature, err := w.Signer.Sign(endMessage(w.sum))
	if err != nil {
		return err
	}
	return w.marshal(endLine{kindEnd, signature})
}
