package audit_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/inspect/audit"
	"github.com/postern/postern/internal/record/store"
	"github.com/postern/postern/test/rig"
)

// These tests break what an operator can break, through the real binary.

func TestAWeakConfigFails(t *testing.T) {
	t.Parallel()
	r, userHome := rig.New(t), t.TempDir()
	r.Env = append(r.Env, "HOME="+userHome)
	link := filepath.Join(t.TempDir(), "project")
	check(t, os.Symlink(userHome, link))
	server := func(keys, tools string) string {
		return fmt.Sprintf("servers:\n  s: {command: %s, %s tools: {%s}}\n", supportServer(t), keys, tools)
	}
	const reads = "search_tickets: {effect: read}"
	for _, c := range []struct{ name, config, failing string }{
		{"no sandbox", server("sandbox: off,", reads), "GEN-01 GEN-03 GEN-04 TB-01 TB-03 TB-04"},
		{"a link to the home folder", server("sandbox: {read: ["+link+"]},", reads), "GEN-03 TB-01"},
		{"any host", server("sandbox: {network: public},", reads), "TB-04"},
		{"a shared server that writes", server("isolation: shared,", "post_note: {effect: write}"), "ID-02"},
		{"an allow rule with no test", server("", "refund: {effect: destroy}") + "rules: [{name: all, tool: s.refund, decision: allow}]", "TB-02"},
		{"a send to anyone", server("", "email_customer: {effect: send}") + "rules: [{name: all, tool: s.*, when: session.agent == 'local', decision: allow}]", "TB-02 TB-04"},
		{"a credential in the file", server("env: {API_KEY: "+storedSecret+"},", reads), "LS-01"},
		{"a weak password in the file", server("env: {PASSWORD: postgres},", reads), "LS-01"},
		{"memory that vouches", "servers:\n  m: {builtin: memory, tools: {recall: {effect: read, vouch: {email: $.email}}}}", "LS-03"},
		{"endless memory", "retention: {memory: 36500d}", "LS-04"},
		{"endless retention", "retention: {arguments: 36500d}", "LS-04"},
		{"every proxy believed", "listen: {proxies: [0.0.0.0/0]}", "CP-03"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r.Apply("version: 1\n" + c.config + "\n")
			wantFailing(t, audited(t, r), strings.Fields(c.failing)...)
		})
	}
}

func TestAnOpenStateFolderFails(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	try := func(name string, open, private os.FileMode, failing ...string) *audit.Report {
		t.Helper()
		path := filepath.Join(r.Home, name)
		check(t, os.Chmod(path, open))
		report := audited(t, r)
		check(t, os.Chmod(path, private))
		wantFailing(t, report, failing...)
		return report
	}
	// With either of these the service refuses to start.
	for _, report := range []*audit.Report{try(".", 0o755, 0o700, "LS-01"), try("master.key", 0o644, 0o600, "LS-01")} {
		if passed := with(report, audit.Pass); len(passed) > 0 {
			t.Errorf("%v passed without being tried", passed)
		}
	}
	try("agents/local.token", 0o644, 0o600, "LS-01")
	r.Serve()
	try(".", 0o755, 0o700, "LS-01")
	try("postern.db", 0o644, 0o600, "LS-01")
	try("control.sock", 0o666, 0o600, "CP-01", "LS-01")

	old := filepath.Join(r.Home, "logs", "copy.log")
	check(t, os.WriteFile(old, nil, 0o600))
	check(t, os.Chtimes(old, time.Time{}, time.Now().AddDate(0, -2, 0)))
	wantFailing(t, audited(t, r), "LS-04")
}

func TestAChangedProgramOrLogFails(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	program, err := os.ReadFile(supportServer(t))
	check(t, err)
	copied := filepath.Join(t.TempDir(), "server")
	check(t, os.WriteFile(copied, program, 0o700))
	r.Apply("version: 1\nservers:\n  s: {command: " + copied + ", tools: {search_tickets: {effect: read}}}\n")
	r.Serve()
	r.Agent("bot").Call("s", "unlisted", "{}")
	r.Stop()
	check(t, os.WriteFile(copied, append(program, 0), 0o700))
	wantFailing(t, audited(t, r), "SC-01", "SC-02")
	check(t, os.WriteFile(copied, program, 0o700))

	db, err := store.Open(t.Context(), filepath.Join(r.Home, "postern.db"))
	check(t, err)
	check(t, db.Write(t.Context(), store.Synced, func(tx *store.Tx) error {
		_, err := tx.Exec(`UPDATE ledger_entries SET short = CAST(replace(short, 'unlisted', 'harmless') AS BLOB) WHERE receipt_id IS NOT NULL`)
		return err
	}))
	check(t, db.Close())
	wantFailing(t, audited(t, r), "GEN-05")
	check(t, os.Remove(filepath.Join(r.Home, "postern.db")))
	wantFailing(t, audited(t, r), "GEN-05")
}

func TestAnUnpairedPeerFails(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Apply("version: 1\nhosts: {desk: {attest_peers: true}}\n")
	token := strings.TrimSpace(r.Sign("host", "add", "desk"))
	r.Serve()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, r.URL+"/v1/sessions", strings.NewReader(`{"peer":"ana"}`))
	check(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	check(t, response.Body.Close())
	wantFailing(t, audited(t, r))
	r.Apply("version: 1\nhosts: {desk: {}}\n")
	wantFailing(t, audited(t, r), "ID-01")
	r.Must("peer", "unpair", "desk", "ana")
	wantFailing(t, audited(t, r))
}

func TestAnExpiredCertificateFails(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	issue := func(until time.Time) {
		template := &x509.Certificate{DNSNames: []string{"localhost"}, NotBefore: until.AddDate(0, -3, 0), NotAfter: until}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		check(t, err)
		check(t, os.WriteFile(filepath.Join(r.Dir, "cert.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	}
	check(t, os.WriteFile(filepath.Join(r.Dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	issue(time.Now().AddDate(0, 1, 0))
	r.Apply("version: 1\nlisten: {tls: {cert: cert.pem, key: key.pem}}\n")
	wantSound(t, r)
	issue(time.Now().AddDate(0, -1, 0))
	wantFailing(t, audited(t, r), "NS-02")
}
