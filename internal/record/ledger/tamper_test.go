package ledger_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/store/storetest"
	"github.com/postern/postern/receipt"
)

// edit has a receipt say that its call was blocked.
func (f *fixture) edit(id string) {
	e, err := f.Get(ctx, id)
	must(f.t, err)
	e.Receipt.Execution.Status = receipt.Blocked
	line, err := e.Line()
	must(f.t, err)
	f.sql("UPDATE ledger_entries SET short = $1 WHERE receipt_id = $2", line, id)
}

// forge edits a receipt and computes every stored hash again to match.
func (f *fixture) forge(id string) {
	f.edit(id)
	rows, err := f.db.Query(ctx, "SELECT place, short FROM ledger_entries ORDER BY place")
	must(f.t, err)
	var all []tlog.Hash
	stored := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, all[i])
		}
		return hashes, nil
	})
	for n := int64(0); rows.Next(); n++ {
		var place int64
		var line, hashes []byte
		must(f.t, rows.Scan(&place, &line))
		line, err = ledger.Expand(nil, line)
		must(f.t, err)
		added, err := tlog.StoredHashes(n, line, stored)
		must(f.t, err)
		for _, hash := range added {
			all, hashes = append(all, hash), append(hashes, hash[:]...)
		}
		f.sql("UPDATE ledger_entries SET hashes = $1 WHERE place = $2", hashes, place)
	}
}

func TestAChangedEntryIsNeverSignedOver(t *testing.T) {
	for name, tamper := range map[string]func(f *fixture, id string){
		"edited": (*fixture).edit,
		"cut short": func(f *fixture, id string) {
			f.sql("UPDATE ledger_entries SET short = substr(short, 1, 100) WHERE receipt_id = $1", id)
		},
		"said to be 4 GB long": func(f *fixture, id string) {
			f.sql("UPDATE ledger_entries SET short = $1 WHERE receipt_id = $2", []byte("\xff\xff\xff\xff\x0f\x00a"), id)
		},
		"edited with hashes recomputed": (*fixture).forge,
		"deleted":                       func(f *fixture, id string) { f.sql("DELETE FROM ledger_entries WHERE receipt_id = $1", id) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, f *fixture) {
				victim := f.fill(6)[2]
				honest, err := f.Checkpoints(ctx)
				must(t, err)
				tamper(f, victim.Receipt.ID)
				f.restart()

				signed, err := f.Checkpoints(ctx)
				must(t, err)
				before, _ := receipt.ParseCheckpoint(honest[0])
				if after, _ := receipt.ParseCheckpoint(signed[0]); after.Root != before.Root {
					t.Error("the change was signed")
				}
				for _, opts := range []ledger.ExportOptions{whole, {Since: victim.Time}} {
					var out bytes.Buffer
					if err := f.Export(ctx, &out, opts); !errors.Is(err, ledger.ErrAltered) || strings.Contains(out.String(), `"kind":"end"`) {
						t.Errorf("export %+v: %v", opts, err)
					}
					if err := f.ExportCSV(ctx, &out, opts); !errors.Is(err, ledger.ErrAltered) {
						t.Errorf("CSV %+v: %v", opts, err)
					}
				}
				if e, err := f.Get(ctx, victim.Receipt.ID); err == nil {
					t.Errorf("Get returned %+v", e.Receipt)
				}
				if _, err := f.Search(ctx, ledger.Filter{}); !errors.Is(err, ledger.ErrAltered) {
					t.Errorf("search: %v", err)
				}
			})
		})
	}
}

func TestACutLogDoesNotOpen(t *testing.T) {
	for name, cut := range map[string]string{
		"last entry":  "DELETE FROM ledger_entries WHERE place = (SELECT max(place) FROM ledger_entries)",
		"all entries": "DELETE FROM ledger_entries",
		"head":        "DELETE FROM ledger_logs",
		"chain":       "DELETE FROM ledger_chain",
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, f *fixture) {
				f.fill(3)
				f.stop()
				f.sql(cut)
				if err := f.open(); !errors.Is(err, ledger.ErrAltered) {
					t.Error(err)
				}
			})
		})
	}
}

func TestAHeadPutBackUnderARunningServiceIsRefused(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		var old []byte
		must(t, f.db.QueryRow(ctx, "SELECT head FROM ledger_logs").Scan(&old))
		f.sql("DELETE FROM ledger_entries WHERE receipt_id = $1", f.fill(1)[0].Receipt.ID)
		f.sql("UPDATE ledger_logs SET head = $1", old)
		if _, err := f.Checkpoints(ctx); !errors.Is(err, ledger.ErrTakenOver) || f.Err() == nil {
			t.Error(err)
		}
	})
}

func TestAControlEntryCannotBeDropped(t *testing.T) {
	storetest.EachTarget(t, func(t *testing.T, target string) {
		f := start(t, target, ledger.Options{})
		var oldChain []byte
		must(t, f.db.QueryRow(ctx, "SELECT sealed FROM ledger_chain").Scan(&oldChain))
		f.add(f.policy("stricter"))
		f.fill(1)
		if entries, err := f.Control(ctx); err != nil || len(entries) != 4 || entries[3].Policy.Workspace != "stricter" {
			t.Fatalf("got %v, %v", entries, err)
		}
		f.sql("DELETE FROM ledger_citations WHERE line LIKE '%stricter%'")
		if _, err := f.Control(ctx); !errors.Is(err, ledger.ErrAltered) {
			t.Errorf("hidden: %v", err)
		}
		f.stop()
		f.sql("UPDATE ledger_chain SET sealed = $1", oldChain)
		if err := f.open(); !errors.Is(err, ledger.ErrAltered) {
			t.Errorf("hidden, and the chain put back: %v", err)
		}
	})
}

func TestAForgedIntentBecomesNoReceipt(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		line, err := action("s", "desk.refund").Line()
		must(t, err)
		f.sql("INSERT INTO ledger_intents VALUES ('forged', 1, 0, $1)", line)
		f.restart()
		found, err := f.Search(ctx, ledger.Filter{Limit: 1})
		if err != nil || found[0].Event == nil || found[0].Event.Type != ledger.EventIntentDamaged || f.verify(whole) != 0 {
			t.Errorf("got %+v, %v", found, err)
		}
	})
}

func TestAnIntentCannotBeMadeToVanish(t *testing.T) {
	for name, c := range map[string]struct {
		tamper string
		events int
	}{
		"untouched":              {"", 0},
		"deleted":                {"DELETE FROM ledger_intents", 1},
		"given to another log":   {"UPDATE ledger_intents SET log = 9", 1},
		"put off":                {"UPDATE ledger_intents SET deadline = 9000000000000000", 1},
		"said to have a receipt": {"INSERT INTO ledger_receipts SELECT receipt_id, 0 FROM ledger_intents", 1},
		"swapped for an older":   {"DELETE FROM ledger_intents; INSERT INTO ledger_intents SELECT * FROM earlier", 2},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, f *fixture) {
				finished := f.intend()
				f.sql("CREATE TABLE earlier AS SELECT * FROM ledger_intents")
				f.add(finished)
				f.intend()
				for statement := range strings.FieldsFuncSeq(c.tamper, func(r rune) bool { return r == ';' }) {
					f.sql(statement)
				}
				f.restart()
				f.restart() // which finds nothing more
				events, err := f.Search(ctx, ledger.Filter{Words: []string{ledger.EventIntentDamaged}})
				if err != nil || len(events) != c.events || f.count("SELECT count(*) FROM ledger_intents") != 0 {
					t.Errorf("%d events, %v", len(events), err)
				}
			})
		})
	}
}
