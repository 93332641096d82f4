package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zones of its own

	"github.com/postern/postern/internal/base/limits"
	"github.com/postern/postern/internal/gate/credential"
	"github.com/postern/postern/internal/record/ledger"
	"github.com/postern/postern/receipt"
)

// zoneHeader carries the name of the reader's time zone.
const zoneHeader = "Postern-Zone"

// A search is the form above a list of receipts or sessions.
type search struct {
	Path      string
	Query     url.Values // trimmed, with no empty value
	Zone      *time.Location
	Decisions []decision
	Older     string // the next page's cursor

	filter ledger.Filter
}

// A decision is one way in which a list can be narrowed by what became of a call.
type decision struct {
	Value, Label string
	status       string
	tag          ledger.Tag
}

var decisions = []decision{
	{"success", "Ran", receipt.Success, ""},
	{"denied", "Denied or blocked", "", ledger.Denied},
	{"asked", "Waited for a person", "", ledger.Asked},
	{"approved", "Approved by a person", "", ledger.Approved},
	{"expired", "Expired", "", ledger.Expired},
	{"blocked", "Did not run", receipt.Blocked, ""},
	{"failure", "Failed", receipt.Failure, ""},
	{"observed", "Only observed", "", ledger.Observed},
}

// synonyms are the words of the pages that the log spells otherwise.
var synonyms = map[string]string{"ran": receipt.Success, "failed": receipt.Failure, "refused": "denied", "held": "asked", "allowed": receipt.Allow}

// Link returns the address of the same search from a cursor on.
func (s search) Link(before string) string {
	query := maps.Clone(s.Query)
	if query.Del("before"); before != "" {
		query.Set("before", before)
	}
	return s.Path + "?" + query.Encode()
}

// Narrowed reports whether any field but the named ones is filled in.
func (s search) Narrowed(but ...string) bool {
	return slices.ContainsFunc(searchFields, func(name string) bool { return s.Query.Has(name) && !slices.Contains(but, name) })
}

var searchFields = []string{"q", "day", "agent", "peer", "tool", "status", "approver"}

func (c *Console) readSearch(r *http.Request, path string) (s search, err error) {
	s = search{Path: path, Query: url.Values{}, Decisions: decisions}
	for name, values := range r.URL.Query() {
		if value := strings.TrimSpace(strings.ToValidUTF8(strings.ReplaceAll(values[0], "\x00", ""), "")); value != "" {
			s.Query.Set(name, value)
		}
	}
	if s.Zone, err = time.LoadLocation(r.Header.Get(zoneHeader)); err != nil {
		s.Zone = time.UTC // the form says which zone it uses
	}
	get, ctx, f := s.Query.Get, r.Context(), &s.filter
	*f = ledger.Filter{Before: get("before"), Limit: limits.ConsoleRows + 1}
	if at := slices.IndexFunc(decisions, func(d decision) bool { return d.Value == get("status") }); at >= 0 {
		f.Status, f.Tag = decisions[at].status, decisions[at].tag
	}
	if get("tool") != "" {
		f.Tool = "*" + get("tool") + "*"
	}
	if day := get("day"); day != "" && !s.setDay(day, c.desk.Now()) {
		return s, fmt.Errorf("%q is not a day: write it like 2026-12-31", day)
	}
	var people []string
	for _, person := range c.desk.Authority.Roster.People() {
		people = append(people, person.Name)
	}
	f.Approver = respell(get("approver"), people)
	var failures [3]error
	f.Agent, failures[0] = c.spellAgent(ctx, get("agent"))
	f.Peer, failures[1] = c.desk.Sessions.SpellPeer(ctx, get("peer"))
	f.Peer, failures[2] = cmp.Or(f.Peer, get("peer")), c.readWords(ctx, &s)
	return s, errors.Join(failures[:]...)
}

// respell returns the one of some names that was typed, in whatever case, or else what was typed.
func respell(typed string, names []string) string {
	if at := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, typed) }); at >= 0 && !slices.Contains(names, typed) {
		return names[at]
	}
	return typed
}

func (c *Console) spellAgent(ctx context.Context, typed string) (string, error) {
	if typed == "" {
		return "", nil
	}
	holders, err := c.holders(ctx)
	var names []string
	for _, holder := range holders {
		names = append(names, holder.Name)
	}
	return respell(typed, names), err
}

// holders returns every agent, and then every host.
func (c *Console) holders(ctx context.Context) ([]credential.Holder, error) {
	agents, errAgents := credential.List(ctx, c.desk.DB, credential.Agent)
	hosts, errHosts := credential.List(ctx, c.desk.DB, credential.Host)
	return append(agents, hosts...), errors.Join(errAgents, errHosts)
}

// readWords takes the search box apart: into a day, peers, whose names may have spaces, and other words.
func (c *Console) readWords(ctx context.Context, s *search) error {
	words := strings.Fields(strings.NewReplacer(`"`, " ", "“", " ", "”", " ").Replace(s.Query.Get("q")))
	if len(words) > limits.ConsoleWords {
		return fmt.Errorf("a search takes up to %d words", limits.ConsoleWords)
	}
	for len(words) > 0 {
		peer, taken, err := c.leadingPeer(ctx, words)
		switch word := words[0]; {
		case err != nil:
			return err
		case peer != "":
			s.filter.Words = append(s.filter.Words, peer)
		case s.setDay(word, c.desk.Now()):
		case looksLikeDay.MatchString(word):
			return fmt.Errorf("%q is not a day: write it like 2026-12-31", word)
		default:
			s.filter.Words = append(s.filter.Words, cmp.Or(synonyms[strings.ToLower(word)], word))
		}
		words = words[max(taken, 1):]
	}
	return nil
}

// leadingPeer returns the peer whose name is the most of the first words, and how many those are.
func (c *Console) leadingPeer(ctx context.Context, words []string) (peer string, taken int, err error) {
	for taken = len(words); taken > 0; taken-- {
		if peer, err = c.desk.Sessions.SpellPeer(ctx, strings.Join(words[:taken], " ")); peer != "" || err != nil {
			break
		}
	}
	return peer, taken, err
}

var looksLikeDay = regexp.MustCompile(`^\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}$`)

// setDay narrows the search to a day in the reader's zone, if that is what a word names.
func (s *search) setDay(word string, now time.Time) bool {
	day, err := time.Parse(time.DateOnly, word)
	if back := slices.Index([]string{"today", "yesterday"}, strings.ToLower(word)); back >= 0 {
		year, month, today := now.In(s.Zone).Date()
		day, err = time.Date(year, month, today-back, 0, 0, 0, 0, time.UTC), nil
	}
	if err == nil {
		s.filter.Since, s.filter.Until = startOf(day, s.Zone), startOf(day.AddDate(0, 0, 1), s.Zone)
	}
	return err == nil
}

// startOf returns when a date begins in a zone, whose clocks may skip that midnight.
func startOf(date time.Time, zone *time.Location) time.Time {
	start := time.Date(date.Year(), date.Month(), date.Day(), 0, 0, 0, 0, zone)
	if start.Day() != date.Day() {
		_, start = start.ZoneBounds()
	}
	return start
}

// pageOf cuts off the one item too many that shows that there is an older page.
func pageOf[T any](s *search, items []T, cursor func(T) string) []T {
	if len(items) > limits.ConsoleRows {
		items = items[:limits.ConsoleRows]
		s.Older = cursor(items[len(items)-1])
	}
	return items
}
