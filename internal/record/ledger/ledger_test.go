package ledger_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/internal/record/secret"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/receipt"
)

func TestTheLogVerifiesAfterRacingAndFailedAppends(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		refused := errors.New("refused")
		withs := []func(*store.Tx) error{
			nil,
			func(*store.Tx) error { return refused },
			func(*store.Tx) error { return nil },
			func(tx *store.Tx) error { _, err := tx.Exec("DELETE FROM nowhere"); return err },
		}
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() {
				if err := f.Append(ctx, action("s", "desk.read"), store.Durability(i/4%2), withs[i%4]); (err != nil) != (i%2 == 1) {
					t.Errorf("append %d: %v", i, err)
				}
			})
		}
		wg.Wait()
		failCommit := func(tx *store.Tx) error {
			tx.BeforeCommit("test", func(*store.Tx) error { return refused })
			return nil
		}
		if err := f.Append(ctx, f.policy("other"), store.Written, failCommit); !errors.Is(err, refused) {
			t.Errorf("a failed commit: %v", err)
		}
		f.add(f.policy("other"))
		must(t, f.Err())
		f.restart()
		last := f.fill(1)[0]
		if n := f.verify(whole); n != 101 || !last.Receipt.IssuedAt.Equal(last.Receipt.Execution.CompletedAt) {
			t.Errorf("%d receipts, the last %+v", n, last.Receipt)
		}
	})
}

func TestAnIntentLeftByACrashBecomesOutcomeUnknown(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		finished, left, counted := f.intend(), f.intend(), f.intend(ledger.Unsynced())
		f.add(finished)
		f.restart()
		f.restart()
		if a, b, c := f.outcome(finished), f.outcome(left), f.outcome(counted); a != succeeded || b != unknown || c != unknown {
			t.Errorf("got %s, %s, %s", a, b, c)
		}
		if err := f.Intend(ctx, left, nil); !errors.Is(err, ledger.ErrDuplicate) {
			t.Errorf("running it again: %v", err)
		}
		if n := f.verify(whole); n != 3 {
			t.Errorf("%d receipts", n)
		}
	})
}

func TestAnIDIsUsedOnce(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		id := receipt.NewID(time.Now())
		var intents, receipts atomic.Int32
		race := func(won *atomic.Int32, try func(*receipt.Entry) error) {
			var wg sync.WaitGroup
			for range 20 {
				wg.Go(func() {
					e := action("s", "desk.write")
					e.Receipt.ID = id
					if err := try(e); err == nil {
						won.Add(1)
					} else if !errors.Is(err, ledger.ErrDuplicate) {
						t.Error(err)
					}
				})
			}
			wg.Wait()
		}
		race(&intents, func(e *receipt.Entry) error { return f.Intend(ctx, e, nil) })
		race(&receipts, func(e *receipt.Entry) error { return f.Append(ctx, e, store.Written, nil) })
		if n := f.verify(whole); intents.Load() != 1 || receipts.Load() != 1 || n != 1 {
			t.Errorf("%d intents, %d appends, %d receipts", intents.Load(), receipts.Load(), n)
		}
	})
}

func TestAFailedWithLeavesNoIntent(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		e, overBudget := action("s", "desk.write"), errors.New("over budget")
		if err := f.Intend(ctx, e, func(*store.Tx) error { return overBudget }); !errors.Is(err, overBudget) {
			t.Error(err)
		}
		if _, err := f.Intent(ctx, e.Receipt.ID, time.Now()); !errors.Is(err, ledger.ErrNotFound) {
			t.Error(err)
		}
	})
}

func TestAnIntentPastItsDeadlineCannotBeReported(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		deadline := time.Now().Add(time.Hour)
		stored := f.intend(ledger.Until(deadline.Add(time.Second)))
		f.restart()
		for _, e := range []*receipt.Entry{f.intend(ledger.Until(deadline)), stored} {
			if _, err := f.Intent(ctx, e.Receipt.ID, deadline); !errors.Is(err, ledger.ErrNotFound) || !strings.Contains(f.outcome(e), receipt.OutcomeUnknown) {
				t.Errorf("%v, and the outcome is %s", err, f.outcome(e))
			}
			deadline = deadline.Add(time.Second)
		}
	})
}

func TestAnIntentWithADeadlineOutlivesARestart(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		deadline := time.Now().Add(time.Hour)
		reported, silent := f.intend(ledger.Until(deadline)), f.intend(ledger.Until(deadline))
		overdue := f.intend(ledger.Until(time.Now()))
		f.restart()
		running := f.intend()
		e, err := f.Intent(ctx, reported.Receipt.ID, time.Now())
		must(t, err)
		f.add(e)
		for want, now := range []time.Time{deadline.Add(-time.Second), deadline} {
			if n, err := f.Expire(ctx, now); n != want || err != nil {
				t.Errorf("expired %d, %v; want %d", n, err, want)
			}
		}
		got := fmt.Sprint(f.outcome(reported), f.outcome(silent), f.outcome(overdue), f.outcome(running))
		if want := fmt.Sprint(succeeded, unknown, unknown, "none"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if err := f.Append(ctx, silent, store.Written, nil); !errors.Is(err, ledger.ErrDuplicate) {
			t.Errorf("a late report: %v", err)
		}
		f.verify(whole)
	})
}

func TestAReceiptIsWrittenThoughItsCallerHasGone(t *testing.T) {
	f := startSQLite(t, ledger.Options{})
	gone, cancel := context.WithCancel(ctx)
	cancel()
	e := action("s", "desk.read")
	if err := f.Append(gone, e, store.Written, nil); err != nil || f.outcome(e) != succeeded {
		t.Error(err)
	}
}

func TestStrangeNamesCostNoReceipt(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		const name = "a\x00b\xff\n'\""
		e := action(name, "desk."+name)
		must(t, f.Intend(ctx, e, nil))
		f.restart()
		if found, err := f.Search(ctx, ledger.Filter{Session: name}); len(found) != 1 || f.verify(whole) != 1 {
			t.Errorf("found %v, %v", found, err)
		}
	})
}

func TestNothingRunsWhileAReceiptWaitsForAFullDisk(t *testing.T) {
	f := startSQLite(t, ledger.Options{})
	f.fill(50)
	write, read := f.intend(), action("s", "desk.read")
	wal, err := os.Stat(f.target + "-wal")
	must(t, err)
	var was syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &was))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(wal.Size()), Max: was.Max}))
	errs := []error{f.Append(ctx, write, store.Written, nil), f.Append(ctx, read, store.Written, nil)}
	time.Sleep(300 * time.Millisecond) // a few tries fail
	errs = append(errs, f.Err(), f.Intend(ctx, action("s", "desk.write"), nil))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &was))
	for i, err := range errs {
		if !errors.Is(err, store.ErrFull) {
			t.Errorf("step %d: %v", i, err)
		}
	}
	eventually(t, "the ledger recovers", func() bool { return f.Err() == nil })
	if a, b := f.outcome(write), f.outcome(read); a != succeeded || b != succeeded || f.verify(whole) != 52 {
		t.Errorf("got %s and %s", a, b)
	}
}

func TestASecondProcessFencesTheFirstOut(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		first := f.Ledger
		must(t, f.open())
		for range 2 {
			if err := first.Append(ctx, action("s", "desk.read"), store.Written, nil); !errors.Is(err, ledger.ErrTakenOver) {
				t.Errorf("got %v", err)
			}
			f.fill(1)
		}
		if err := first.Err(); !errors.Is(err, ledger.ErrTakenOver) || f.verify(whole) != 2 {
			t.Errorf("got %v", err)
		}
	})
}

func TestAnotherMasterKeyOpensNothing(t *testing.T) {
	f := startSQLite(t, ledger.Options{})
	f.stop()
	f.key = secret.NewKey()
	if err := f.open(); !errors.Is(err, ledger.ErrAltered) {
		t.Error(err)
	}
}

func TestRotationKeepsTheTrustKey(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		before, err := f.Checkpoints(ctx)
		must(t, err)
		rotated, err := f.Rotate(ctx)
		must(t, err)
		f.restart()
		e := f.fill(1)[0]
		after, err := f.Checkpoints(ctx)
		must(t, err)
		_, newErr := receipt.OpenCheckpoint(after[0], rotated.LogKey.Key)
		_, oldErr := receipt.OpenCheckpoint(after[0], f.trust.Log)
		if key, _ := f.Key(ctx); newErr != nil || oldErr == nil || key != f.trust {
			t.Errorf("new key: %v; old key: %v; trust key %v", newErr, oldErr, key)
		}
		f.verify(whole, before...)
		f.verify(ledger.ExportOptions{ReceiptID: e.Receipt.ID})
	})
}

func TestTimeNeverRunsBackPastACheckpoint(t *testing.T) {
	var skew atomic.Int64
	f := startSQLite(t, ledger.Options{Now: func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }})
	signed, err := f.Checkpoints(ctx)
	must(t, err)
	c, err := receipt.ParseCheckpoint(signed[0])
	must(t, err)
	skew.Store(int64(-time.Hour))
	f.restart()
	if e := f.fill(1)[0]; !e.Time.After(c.Time) {
		t.Errorf("an entry at %v follows a checkpoint at %v", e.Time, c.Time)
	}
}

var longLog = flag.Int("entries", 20_000, "the length of the long log in BenchmarkAppend")

func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{0, *longLog} {
		f := startSQLite(b, ledger.Options{})
		appendAll := func(b *testing.B, n, writers int) {
			var wg sync.WaitGroup
			for range writers {
				wg.Go(func() {
					for range n / writers {
						if err := f.Append(ctx, action("s", "desk.read"), store.Written, nil); err != nil {
							b.Error(err)
						}
					}
				})
			}
			wg.Wait()
		}
		appendAll(b, size, 100)
		for _, writers := range []int{1, 32} {
			b.Run(fmt.Sprintf("after=%d/writers=%d", size, writers), func(b *testing.B) { appendAll(b, b.N, writers) })
		}
		b.Run(fmt.Sprintf("after=%d/intended", size), func(b *testing.B) {
			for b.Loop() {
				f.add(f.intend())
			}
		})
	}
}
