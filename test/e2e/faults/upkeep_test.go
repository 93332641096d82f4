package faults

import (
	"bytes"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/base/wire"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/test/rig"
)

// ask reads one value from the database, as another program would.
func ask[T any](h *harness, query string, args ...any) (value T) {
	h.T.Helper()
	db, err := sql.Open("sqlite", "file:"+h.database()+"?mode=ro&_pragma=busy_timeout(60000)")
	must(h.T, err)
	defer db.Close()
	must(h.T, db.QueryRow(query, args...).Scan(&value))
	return value
}

// alter changes the database, as another program would.
func (h *harness) alter(statements string) {
	h.T.Helper()
	db, err := sql.Open("sqlite", h.database())
	must(h.T, err)
	defer db.Close()
	_, err = db.Exec(statements)
	must(h.T, err)
}

func (h *harness) sessionOf(agent string) string {
	return ask[string](h, "SELECT session FROM credentials WHERE name = $1", agent)
}

func (h *harness) rowsOf(session string) int {
	return ask[int](h, "SELECT count(*) FROM journal WHERE session = $1", session)
}

// hoard has an agent store some MiB of arguments.
func (h *harness) hoard(agent *rig.Client, mib int) {
	for range 2 * mib {
		if reply := agent.Call("tally", "look", `{"id":"hoard","delay":0,"padding":`+string(wire.Quote(strings.Repeat(" ", 512<<10)))+`}`); reply.Failed() {
			h.T.Fatal(reply)
		}
	}
}

// diskHolds reports whether any of the database's files has some bytes.
func (h *harness) diskHolds(secret []byte) (found bool) {
	for _, file := range store.Files(h.database()) {
		content, _ := os.ReadFile(file) // not all of them exist
		found = found || bytes.Contains(content, secret)
	}
	return found
}

func (h *harness) diskSize() (size int64) {
	for _, file := range store.Files(h.database()) {
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	return size
}

// keepNothing has retention, which runs at each start, remove all content.
func (h *harness) keepNothing() {
	text, err := os.ReadFile(h.Dir + "/postern.yaml")
	must(h.T, err)
	h.Apply(string(text) + "retention: {arguments: 1ms, origin: 1ms}\n")
}

// killOnce kills the service under load, as soon as a query or done gives true.
// It reports whether the query is still true afterwards.
func (h *harness) killOnce(random *rand.Rand, done func() bool, query string, args ...any) (caught bool) {
	l := h.startLoad(random)
	for deadline := time.Now().Add(time.Minute); !ask[bool](h, query, args...) && !done() && time.Now().Before(deadline); {
		time.Sleep(200 * time.Microsecond)
	}
	time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond))))
	l.stopping.Store(true)
	h.Kill()
	l.stop()
	return ask[bool](h, query, args...)
}

func TestKillsDuringErasureAndRetention(t *testing.T) {
	t.Parallel()
	h, random := start(t, "10m"), rand.New(rand.NewPCG(*seed, 1))
	victim, session := h.Agent("victim"), h.sessionOf("victim")
	const unswept = "SELECT EXISTS (SELECT 1 FROM journal JOIN sessions ON id = session WHERE id = $1 AND n <= pruned)"
	swept := func() bool { return h.rowsOf(session) == 0 }
	rounds, erasures, retentions := max(1, *kills/8), 0, 0
	for round := 0; round < rounds || erasures == 0; round++ {
		h.hoard(victim, 6)
		key := ask[[]byte](h, "SELECT content_key FROM sessions WHERE id = $1", session)
		erase := h.Command(h.Proof("erase", "--session", session)...)
		must(t, erase.Start())
		if h.killOnce(random, swept, unswept, session) {
			erasures++
		}
		_ = erase.Wait() // its service was killed
		h.Serve()
		rig.Eventually(t, "the next start to finish the erasure", func() bool { return swept() && !h.diskHolds(key) })
	}
	h.keepNothing()
	for round := 0; round < rounds || retentions == 0; round++ {
		h.hoard(victim, 6)
		h.Stop()
		killed := h.Command("serve")
		must(t, killed.Start())
		l := h.startLoad(random)
		for !ask[bool](h, unswept, session) && !swept() {
			time.Sleep(200 * time.Microsecond)
		}
		time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond))))
		l.stopping.Store(true)
		_ = killed.Process.Kill()
		l.stop()
		if _ = killed.Wait(); !swept() {
			retentions++
		}
		h.Serve()
		rig.Eventually(t, "the next start to finish retention", swept)
	}
	var timeline struct {
		Calls map[string]int `json:"calls"`
	}
	if h.JSON(&timeline, "session", "show", "victim"); timeline.Calls["tally.look"] != h.ran()["hoard"] || !h.works("change") {
		t.Errorf("the session has counted %v of %d calls, or another has stopped working", timeline.Calls, h.ran()["hoard"])
	}
	h.audit()
	t.Logf("of at least %d kills in each, %d were inside an erasure and %d inside retention", rounds, erasures, retentions)
}

func TestErasureLeavesTheOthersRowsAlone(t *testing.T) {
	t.Parallel()
	h := start(t, "10m")
	victim, session := h.Agent("victim"), h.sessionOf("victim")
	h.hoard(h.agent, 12)
	victim.Call("tally", "look", `{"id":"once","delay":0}`)
	key := ask[[]byte](h, "SELECT content_key FROM sessions WHERE id = $1", session)
	h.Stop()
	before, err := os.ReadFile(h.database())
	must(t, err)
	h.Sign("erase", "--session", session)
	after, err := os.ReadFile(h.database())
	must(t, err)
	changed := len(after) - len(before)
	for at := 0; at < min(len(before), len(after)); at += 4096 {
		if !bytes.Equal(before[at:at+4096], after[at:at+4096]) {
			changed += 4096
		}
	}
	if !bytes.Contains(before, key) || h.diskHolds(key) || h.rowsOf(session) != 0 || changed > 512<<10 {
		t.Errorf("the key is still on disk: %t; %d rows are left; %d bytes changed", h.diskHolds(key), h.rowsOf(session), changed)
	}
}

func TestRetentionGivesSpaceBackAndSaysWhenItCannot(t *testing.T) {
	t.Parallel()
	h := start(t, "10m")
	h.hoard(h.agent, 12)
	h.keepNothing()
	h.Stop()
	full := h.diskSize()
	h.alter("CREATE TRIGGER stuck BEFORE DELETE ON journal BEGIN SELECT RAISE(ABORT, 'stuck'); END")
	h.Serve()
	rig.Eventually(t, "status to report it", func() bool {
		out := h.Run("status")
		return strings.Contains(out.Stdout+out.Stderr, "retention failed")
	})
	h.Stop()
	h.alter("DROP TRIGGER stuck")
	h.Serve()
	rig.Eventually(t, fmt.Sprint("the files to shrink from ", full), func() bool { return h.diskSize() < full-11<<20 })
	if out := h.Run("status"); strings.Contains(out.Stdout+out.Stderr, "retention") || !h.works("change") {
		t.Errorf("afterwards: %+v", out)
	}
}
