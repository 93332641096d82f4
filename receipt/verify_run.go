package receipt

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"
)

// A logState is what the verifier knows of one log.
type logState struct {
	LogSummary
	head   Checkpoint
	signed []byte
	cited  map[int64]bool // by Seq
	read   bool           // its run has been opened
	tree   frontier

	earlier []earlierCheckpoint // by size
	passed  int                 // how many of them the tree has reached
	floor   time.Time           // the latest time among those
}

// A run is the contiguous entries of one log that are being read.
type run struct {
	*runLine
	log     *logState
	time    time.Time // of the previous entry
	control int64     // the least that the next entry may count
	prior   *Prior    // the previous receipt
	linked  bool      // prior is known, even if nil
}

func (x *exportVerifier) openRun(line *runLine) error {
	if err := x.closeRun(); err != nil {
		return err
	}
	log := x.logs[line.Log]
	switch {
	case log == nil:
		return haltf(LogMissing, "log %q has no checkpoint", line.Log)
	case log.read || line.From < 0 || line.From > line.To || line.To > log.head.Size:
		return fmt.Errorf("log %q cannot have this run of entries", line.Log)
	case line.Before != "" && line.From == 0, line.After != "" && line.To == log.head.Size:
		return errors.New("the run has a neighbour beyond the log's end")
	}
	log.read, log.Entries = true, line.To-line.From
	x.run = &run{runLine: line, log: log, linked: line.From == 0}
	if line.Before == "" {
		if line.From > 0 && x.header.ReceiptID == "" {
			x.fail(RangeIncomplete, "nothing shows that the first %d entries of log %q are outside the export", line.From, line.Log)
		}
		return log.addSubtrees(line.Left, line.From)
	}
	if err := log.addSubtrees(line.Left, line.From-1); err != nil {
		return err
	}
	before, err := x.neighbour(line.Before)
	if err == nil && !before.Time.Before(x.header.Since) {
		x.fail(RangeIncomplete, "entry %d of log %q is inside the range, but was left out", before.Seq, line.Log)
	}
	return err
}

func (x *exportVerifier) closeRun() error {
	if x.run == nil {
		return nil
	}
	run, log, until := x.run, x.run.log, x.header.Until
	if log.tree.size != run.To {
		return haltf(LogAltered, "entry %d of log %q is missing", log.tree.size, run.Log)
	}
	switch {
	case run.After != "":
		after, err := x.neighbour(run.After)
		if err != nil {
			return err
		}
		if until.IsZero() || after.Time.Before(until) {
			x.fail(RangeIncomplete, "entry %d of log %q is inside the range, but was left out", after.Seq, run.Log)
		}
	case run.To < log.head.Size && x.header.ReceiptID == "":
		x.fail(RangeIncomplete, "nothing shows that the last %d entries of log %q are outside the export", log.head.Size-run.To, run.Log)
	case until.After(log.head.Time):
		x.report.skip(SkippedRangeEnd)
	}
	if err := log.addSubtrees(run.Right, log.head.Size); err != nil {
		return err
	}
	if log.tree.root() != log.head.Root {
		x.report.fail(LogAltered, Place{}, fmt.Sprintf("the entries of log %q are not those that its checkpoint signs", run.Log))
	}
	x.run = nil
	return nil
}

// neighbour takes in the entry on one side of a range.
func (x *exportVerifier) neighbour(line string) (*Entry, error) {
	e, err := ParseEntry([]byte(line))
	if err != nil {
		return nil, fmt.Errorf("the entry beside the range is unreadable: %w", err)
	}
	if e.Receipt != nil {
		x.run.prior, x.run.linked = &Prior{e.Receipt.ID, e.Receipt.Hash}, true
	}
	return e, x.place(e, []byte(line))
}

// addSubtrees grows the tree to size with the hashes that stand for entries not shown.
func (l *logState) addSubtrees(hashes []tlog.Hash, size int64) error {
	for level := range subtrees(l.tree.size, size) {
		if len(hashes) == 0 {
			return haltf(LogAltered, "the proof for log %q is too short", l.Name)
		}
		l.add(level, hashes[0])
		hashes = hashes[1:]
	}
	if len(hashes) > 0 {
		return haltf(LogAltered, "the proof for log %q is too long", l.Name)
	}
	return nil
}

// place checks that an entry comes next in the run, and adds it to the tree.
func (x *exportVerifier) place(e *Entry, line []byte) error {
	run := x.run
	if e.Log != run.Log || e.Seq != run.log.tree.size {
		return haltf(LogAltered, "entry %d of log %q belongs here, not entry %d: one was removed, added or moved", run.log.tree.size, run.Log, e.Seq)
	}
	if e.Time.Before(run.time) {
		x.fail(Backdated, "the entry is older than the one before it")
	}
	if e.Control > x.chain.Count || e.Control < run.control {
		x.fail(ControlChainBroken, "the entry follows %d control entries, which the export does not bear out", e.Control)
	}
	// Only the whole of a single log shows each control entry before all that it
	// bears on. Elsewhere one that was not cited could be learnt too late.
	if e.Kind.IsControl() && !run.log.cited[e.Seq] && (x.cited || len(x.logs) > 1 || !x.header.isWhole()) {
		return haltf(ControlChainBroken, "the %s that is entry %d of log %q is not cited", e.Kind, e.Seq, e.Log)
	}
	x.checkNotBackdated(e, run.log)
	if run.time, run.control = e.Time, e.Control; e.Kind.IsControl() {
		run.control++
	}
	run.log.add(0, tlog.RecordHash(line))
	return nil
}

// An entryLine is an entry whose receipt is kept as text, for its schema and its hash.
type entryLine struct {
	Entry
	ReceiptText jsontext.Value `json:"receipt"`
}

func (x *exportVerifier) readEntry(text []byte) error {
	if x.run == nil || x.run.log.tree.size >= x.run.To {
		return haltf(LogAltered, "this entry is outside any run of a log: it was added or moved")
	}
	var line entryLine
	if err := unmarshalStrictly(text, &line); err != nil {
		return err
	}
	e := &line.Entry
	if line.ReceiptText != nil {
		if e.Receipt = x.checkReceipt(line.ReceiptText); e.Receipt == nil {
			x.run.linked = false
			return x.place(e, text)
		}
	}
	if err := e.checkShape(); err != nil {
		return err
	}
	if err := x.place(e, text); err != nil {
		return err
	}
	if h := &x.header; e.Time.Before(h.Since) || !h.Until.IsZero() && !e.Time.Before(h.Until) {
		x.fail(RangeIncomplete, "the entry is outside the range that the export claims")
	}
	switch {
	case e.Kind == KindAction:
		x.checkLink(e.Receipt)
		x.checkAction(e)
	case !x.run.log.cited[e.Seq]:
		return x.takeIn(e, text)
	}
	return nil
}

func (x *exportVerifier) checkLink(r *Receipt) {
	switch run := x.run; {
	case !run.linked && r.Prior != nil:
		x.report.skip(SkippedPriorHashes)
	case run.linked && ((r.Prior == nil) != (run.prior == nil) || r.Prior != nil && *r.Prior != *run.prior):
		x.fail(BrokenChain, "prior_receipt is not the receipt before this one")
	}
	x.run.prior, x.run.linked = &Prior{r.ID, r.Hash}, true
	id := idDigest(r.ID)
	if _, seen := x.ids[id]; seen {
		x.fail(ReceiptIDReplay, "another receipt has this id")
	}
	x.ids[id] = struct{}{}
	if want := x.header.ReceiptID; want != "" && want != r.ID {
		x.fail(RangeIncomplete, "the export claims to be of receipt %q", want)
	}
}
