package receipt_test

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/postern/postern/receipt"
)

func BenchmarkSealAndLine(b *testing.B) {
	w := newWorld(b)
	prior := w.ran(w.action(receipt.Allow)).Receipt
	template := w.action(receipt.Allow)
	b.ReportAllocs()
	for b.Loop() {
		e, r := *template, *template.Receipt
		e.Receipt = &r
		r.Seal(&receipt.Prior{ID: prior.ID, Hash: prior.Hash})
		if _, err := e.Line(); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkVerify checks one export of b.N receipts, of which one in a hundred
// is approved. For a million, add -benchtime 1000000x. Its peak-MiB is the most
// memory that the process held from the system while verifying.
func BenchmarkVerify(b *testing.B) {
	file, err := os.Create(filepath.Join(b.TempDir(), "export.jsonl"))
	must(b, err)
	defer file.Close()
	key := writeExport(b, file)
	_, err = file.Seek(0, 0)
	must(b, err)
	debug.FreeOSMemory()
	var peak uint64
	var stats runtime.MemStats
	sample := func(int64) {
		runtime.ReadMemStats(&stats)
		peak = max(peak, stats.Sys-stats.HeapReleased)
	}
	b.ResetTimer()
	report, err := receipt.Verify(file, receipt.Options{Key: &key, Progress: sample})
	b.StopTimer()
	if sample(0); err != nil || !report.Trusted || report.Receipts != int64(b.N) {
		b.Fatal(report, err)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "receipts/s")
	b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
}

// writeExport keeps the lines in a file until it exports them, so that a million fit.
func writeExport(b *testing.B, to *os.File) receipt.TrustKey {
	spool, err := os.Create(filepath.Join(b.TempDir(), "lines"))
	must(b, err)
	defer spool.Close()
	w := newWorld(b)
	control := len(w.log.Stored)
	sizes := make([]int, b.N)
	for i := range sizes {
		if i%100 == 99 {
			w.append(w.approved(w.lead))
		} else {
			w.append(w.action(receipt.Allow))
		}
		stored := &w.log.Stored[control+i]
		sizes[i], err = spool.Write(stored.Line)
		must(b, err)
		stored.Line = nil
	}
	x := w.fill(receipt.Export{})
	read, at, i := x.Logs[0].Read, int64(0), 0
	x.Logs[0].Read = func(from, to int64, yield func(receipt.Stored) error) error {
		return read(from, to, func(s receipt.Stored) error {
			if s.Line == nil {
				s.Line = make([]byte, sizes[i])
				_, err := spool.ReadAt(s.Line, at)
				must(b, err)
				at, i = at+int64(sizes[i]), i+1
			}
			return yield(s)
		})
	}
	must(b, x.Write(to))
	return w.key
}
