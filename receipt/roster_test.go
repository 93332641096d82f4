package receipt_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/receipt"
)

func (w *world) roster() *receipt.Roster {
	roster := new(receipt.Roster)
	for _, line := range w.Control {
		e, err := receipt.ParseEntry(line)
		must(w.T, err)
		must(w.T, roster.Apply(e))
	}
	return roster
}

func TestRosterRules(t *testing.T) {
	w := newWorld(t)
	fresh := newPerson("lead")
	replace := receipt.Enrolment{Name: "lead", Roles: []string{"finance"}, Key: fresh.key, Replaces: w.lead.key.ID}
	with := func(change func(*receipt.Enrolment)) receipt.Enrolment { n := replace; change(&n); return n }
	first, err := receipt.ParseEntry(w.Control[1])
	must(t, err)
	replayed, err := receipt.ParseEntry(w.Control[2])
	must(t, err)
	for name, c := range map[string]struct {
		entry *receipt.Entry
		want  string // in the error; empty if accepted
	}{
		"own key replaced":        {w.enrolment(w.lead, replace), ""},
		"lost key replaced":       {w.enrolment(w.operator, replace), ""},
		"approver removed":        {w.removal(w.operator, "lead", ""), ""},
		"another's key replaced":  {w.enrolment(w.intern, replace), "not an operator"},
		"own key added":           {w.enrolment(w.lead, with(func(n *receipt.Enrolment) { n.Replaces = "" })), "not an operator"},
		"own role added":          {w.enrolment(w.lead, with(func(n *receipt.Enrolment) { n.Roles = []string{"finance", "legal"} })), "not an operator"},
		"self made operator":      {w.enrolment(w.lead, with(func(n *receipt.Enrolment) { n.Operator = true })), "not an operator"},
		"replacing no key":        {w.enrolment(w.lead, with(func(n *receipt.Enrolment) { n.Replaces = w.intern.key.ID })), "no key"},
		"key shared by two":       {w.enrolment(w.lead, with(func(n *receipt.Enrolment) { n.Key = w.intern.key })), "someone else's"},
		"key under a false id":    {w.enrolment(w.lead, with(func(n *receipt.Enrolment) { n.Key.ID = w.lead.key.ID })), "id is not"},
		"person named as a role":  {w.enrolment(w.operator, receipt.Enrolment{Name: "role:finance", Key: fresh.key}), "cannot be"},
		"removal by an approver":  {w.removal(w.lead, "intern", ""), "not an operator"},
		"last operator key":       {w.removal(w.operator, "operator", w.operator.key.ID), "no operator"},
		"last operator":           {w.removal(w.operator, "operator", ""), "no operator"},
		"last operator demoted":   {w.enrolment(w.operator, receipt.Enrolment{Name: "operator", Key: w.operator.key}), "no operator"},
		"second first enrolment":  {first, "another installation"},
		"enrolment replayed":      {replayed, "used already"},
		"policy by an approver":   {w.policy(w.lead), "not an operator"},
		"policy on a stale prior": {w.policy(w.operator), "is in force"},
		"unsigned removal":        {&receipt.Entry{Kind: receipt.KindRemoval, Removal: &receipt.Removal{Name: "lead"}}, "nobody signed"},
	} {
		roster := w.roster()
		dry, err := roster.Admit(c.entry), roster.Apply(c.entry)
		if (err == nil) != (c.want == "") || (dry == nil) != (err == nil) || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: Admit gave %v and Apply %v, want %q", name, dry, err, c.want)
		}
	}

	roster := w.roster()
	must(t, roster.Apply(w.enrolment(w.lead, replace)))
	if _, err := roster.Check(w.sign(w.lead, "test", 1), "test", 1); err == nil {
		t.Error("a replaced key still signs")
	}
	event, err := receipt.NewEvent("test", 1, w.sign(fresh, "test", 1))
	must(t, err)
	if p, err := roster.Check(event.Proof, "test", 1); err != nil || p.Name != "lead" || len(roster.People()) != 3 || roster.TrustKey() != w.key {
		t.Errorf("the new key gave %+v, %v", p, err)
	}
	must(t, roster.Apply(event))
	if _, err := roster.Check(event.Proof, "test", 1); !errors.Is(err, receipt.ErrNonceUsed) {
		t.Errorf("a spent proof gave %v", err)
	}
}

func TestFirstEnrolmentIsASelfSignedOperator(t *testing.T) {
	w := newWorld(t)
	w.key.Operator = ""
	for _, e := range []*receipt.Entry{
		w.enrolment(w.lead, receipt.Enrolment{Name: "lead", Key: w.lead.key}),
		w.enrolment(w.intern, receipt.Enrolment{Name: "intern", Operator: true, Key: w.lead.key}),
	} {
		if new(receipt.Roster).Apply(e) == nil {
			t.Errorf("accepted %+v", e.Enrolment)
		}
	}
}

func TestMayApprove(t *testing.T) {
	policy := receipt.Policy{
		Approvers: []receipt.ApproverRule{{Tools: []string{"shop.*fund*s", "kb.*"}, By: []string{"role:finance"}}, {Tools: []string{"kb.edit"}, By: []string{"editor", "role:operator"}}},
		Escalate:  []string{"editor"},
	}
	people := []receipt.Person{{Name: "operator", Operator: true}, {Name: "clerk", Roles: []string{"finance"}}, {Name: "editor"}}
	for _, c := range []struct{ tool, decision, want string }{
		{"shop.refund_orders", receipt.RequireApproval, "clerk"},
		{"shop.refund", receipt.RequireApproval, "operator"},
		{"kb.file:///a/b.md", receipt.RequireApproval, "clerk"},
		{"kb.edit", receipt.RequireApproval, "operator clerk editor"},
		{"kb.edit", receipt.Escalate, "editor"},
		{"kb.edit", receipt.Deny, ""},
	} {
		var got []string
		for _, p := range people {
			if policy.MayApprove(p, c.tool, c.decision) {
				got = append(got, p.Name)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s, %s: %v may approve, want %s", c.tool, c.decision, got, c.want)
		}
	}
}

// A ceremony is what a browser and an authenticator put in an assertion.
type ceremony struct {
	Type        string `json:"type"`
	Challenge   string `json:"challenge"`
	Origin      string `json:"origin"`
	CrossOrigin bool   `json:"crossOrigin"`
	rpID        string
	flags       byte
	signer      crypto.Signer
}

func assert(t *testing.T, s *receipt.Statement, signer crypto.Signer, change func(*ceremony)) *receipt.Proof {
	c := ceremony{"webauthn.get", base64.RawURLEncoding.EncodeToString(s.Challenge()), "http://localhost:7401", false, "localhost", 0b101, signer}
	change(&c)
	client, err := json.Marshal(c)
	must(t, err)
	rp, clientHash := sha256.Sum256([]byte(c.rpID)), sha256.Sum256(client)
	data := append(rp[:], c.flags, 0, 0, 0, 0)
	message, hash := slices.Concat(data, clientHash[:]), crypto.Hash(0)
	if _, pure := c.signer.(ed25519.PrivateKey); !pure {
		sum := sha256.Sum256(message)
		message, hash = sum[:], crypto.SHA256
	}
	signature, err := c.signer.Sign(rand.Reader, message, hash)
	must(t, err)
	return &receipt.Proof{Statement: *s, Signature: signature, WebAuthn: &receipt.Assertion{AuthenticatorData: data, ClientDataJSON: client}}
}

func TestPasskeys(t *testing.T) {
	es256, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	rs256, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	for algorithm, signer := range map[string]crypto.Signer{"ES256": es256, "RS256": rs256, "EdDSA": newPerson("").private} {
		public, err := x509.MarshalPKIXPublicKey(signer.Public())
		must(t, err)
		w, key := newWorld(t), receipt.WebAuthnKey(public, []byte("id"), "http://localhost:7401", "localhost")
		w.append(w.enrolment(w.operator, receipt.Enrolment{Name: "lead", Roles: []string{"finance"}, Key: key}))
		roster, e := w.roster(), w.action(receipt.RequireApproval)
		s := w.statement("lead", key.ID, receipt.PurposeApprove, e.Approval())
		for name, change := range map[string]func(*ceremony){
			"another port":      func(c *ceremony) { c.Origin = "http://localhost:3000" },
			"no port":           func(c *ceremony) { c.Origin = "http://localhost" },
			"a frame":           func(c *ceremony) { c.CrossOrigin = true },
			"a registration":    func(c *ceremony) { c.Type = "webauthn.create" },
			"another challenge": func(c *ceremony) { c.Challenge = "AAAA" },
			"another party":     func(c *ceremony) { c.rpID = "example.com" },
			"nobody present":    func(c *ceremony) { c.flags = 0b100 },
			"no verification":   func(c *ceremony) { c.flags = 0b001 },
			"another's passkey": func(c *ceremony) { c.signer = w.intern.private },
		} {
			if _, err := roster.Check(assert(t, s, signer, change), receipt.PurposeApprove, e.Approval()); err == nil {
				t.Errorf("%s: accepted an assertion with %s", algorithm, name)
			}
		}
		w.ran(withApproval(e, assert(t, s, signer, func(*ceremony) {})))
		if report := verify(t, w.export(receipt.Export{}), w.options()); !report.OK() || report.Approvals != 1 {
			t.Errorf("%s: %+v", algorithm, report)
		}
	}
}
