package speed

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/client"
	"github.com/postern/postern/test/rig"
	"github.com/postern/postern/test/testenv"
)

// released returns the earlier binary that these benchmarks compare with.
func released(b *testing.B) string {
	program := os.Getenv("POSTERN_RELEASED")
	if program == "" {
		b.Skip("set POSTERN_RELEASED to the path of a released binary")
	}
	return program
}

// BenchmarkAgainstRelease measures this build and a released one in turn.
func BenchmarkAgainstRelease(b *testing.B) {
	old, now := yardstickOf(b, released(b)), yardstickOf(b, "")
	old.Serve()
	now.Serve()
	against := func(name, unit string, measure func(*yardstick) float64) {
		b.Run(name, func(b *testing.B) {
			compare(b, unit, "released", func() float64 { return measure(old) }, "now", func() float64 { return measure(now) })
		})
	}
	for _, work := range append(works, []work{
		{"write_64KiB", "write", "p50_ms", "-n 300 -warm 30 -size 65536"},
		{"read_1MiB", "read", "p50_ms", "-n 30 -warm 3 -size 1048576"},
		{"write_1MiB", "write", "p50_ms", "-n 30 -warm 3 -size 1048576"},
	}...) {
		against(work.name, work.figure, func(y *yardstick) float64 { return y.load(work.figure, y.through(work.server, work.flags)...) })
	}
	against("host_api", "p50_ms", func(y *yardstick) float64 { return y.timeHostCalls(1000) })
}

// timeHostCalls returns the median time to authorise and report a write, in milliseconds.
func (y *yardstick) timeHostCalls(n int) float64 {
	ctx := y.T.Context()
	session, err := (&client.Client{URL: y.URL, Token: y.hostToken}).Open(ctx, client.Opening{Peer: "peer"})
	if err != nil {
		y.T.Fatal(err)
	}
	took := make([]float64, n)
	for i := range took {
		call := client.Call{Tool: "hosted.note", Arguments: map[string]string{"text": rand.Text() + " the quick brown fox"}}
		start := time.Now()
		action, err := session.Run(ctx, call, func(_ context.Context, arguments json.RawMessage) (any, error) { return arguments, nil })
		if took[i] = time.Since(start).Seconds() * 1000; err != nil || action.Status != "succeeded" {
			y.T.Fatal(action, err)
		}
	}
	return median(took)
}

// BenchmarkDiskAgainstRelease measures what a call adds to the state folder. The server
// sends the payload back, so that is stored twice.
func BenchmarkDiskAgainstRelease(b *testing.B) {
	const calls = 10_000
	for _, c := range []struct {
		server string
		size   int
	}{{"read", 20}, {"write", 20}, {"read", 200}, {"write", 200}} {
		b.Run(fmt.Sprintf("%s_%dB", c.server, c.size), func(b *testing.B) {
			for name, program := range map[string]string{"released": released(b), "now": ""} {
				y := yardstickOf(b, program)
				sizeAfter := func(calls int) int64 {
					y.Serve()
					y.load("calls_s", y.through(c.server, fmt.Sprint("-warm 0 -c 8 -n ", calls, " -size ", c.size))...)
					y.Restart() // which gives free pages back, as each hour does
					time.Sleep(time.Second)
					y.Stop()
					file, err := os.Stat(filepath.Join(y.Home, "postern.db"))
					if err != nil {
						b.Fatal(err)
					}
					return file.Size()
				}
				before := sizeAfter(1)
				b.ReportMetric(float64(sizeAfter(calls)-before)/calls, name+"_bytes")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkFleetAgainstRelease makes writes on PostgreSQL, 2 ms away. The callers are
// in 6 sessions. Each is routed to one replica, or else spread over them all.
func BenchmarkFleetAgainstRelease(b *testing.B) {
	http.DefaultTransport.(*http.Transport).MaxIdleConnsPerHost = 48
	old, one, three := startFleet(b, released(b), 1), startFleet(b, "", 1), startFleet(b, "", 3)
	for _, callers := range []int{1, 48} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			compare(b, "calls_s", "released", func() float64 { return old.write(callers) }, "now", func() float64 { return one.write(callers) })
		})
	}
	spread := fleet{three.replicas, three.tokens, true}
	for _, callers := range []int{6, 18, 48} {
		for name, f := range map[string]fleet{"routed": three, "spread": spread} {
			b.Run(fmt.Sprintf("replicas=3/callers=%d/%s", callers, name), func(b *testing.B) {
				compare(b, "calls_s", "one", func() float64 { return one.write(callers) }, "three", func() float64 { return f.write(callers) })
			})
		}
	}
}

type fleet struct {
	replicas []*rig.Rig
	tokens   []string
	spread   bool
}

func startFleet(b *testing.B, program string, replicas int) (f fleet) {
	database := testenv.NewLink(b, testenv.StartPostgres(b).Database(b), 2*time.Millisecond).URL
	for range replicas {
		r := rig.Empty(b)
		r.Program = program
		r.Sign("init", "--store", database)
		f.replicas = append(f.replicas, r)
	}
	f.replicas[0].Apply(fmt.Sprintf("version: 1\nservers:\n  write: {command: %s, isolation: shared, tools: {echo: {effect: write}}}\n", rig.Build(b, "./test/bench/echo")))
	for i := range 6 {
		f.tokens = append(f.tokens, f.replicas[0].Agent(fmt.Sprint("bot", i)).Token)
	}
	for _, r := range f.replicas {
		r.Serve()
	}
	return f
}

// write returns how many calls a second some callers make.
func (f fleet) write(callers int) float64 {
	var made atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for i := range callers {
		wg.Go(func() {
			for t, replica := f.replicas[0].T, i; time.Since(start) < 2*time.Second; made.Add(1) {
				if f.spread {
					replica++
				}
				c := &rig.Client{Rig: f.replicas[replica%len(f.replicas)], Token: f.tokens[i%len(f.tokens)]}
				reply, err := c.Try(t.Context(), "write", "echo", fmt.Sprintf(`{"text":"%s %s"}`, rand.Text(), strings.Repeat("some words ", 16)))
				if err != nil || reply.Failed() {
					t.Error(reply, err)
					return
				}
			}
		})
	}
	wg.Wait()
	return float64(made.Load()) / time.Since(start).Seconds()
}
