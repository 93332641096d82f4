package session

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/record/store"
)

// A Page chooses some of the sessions, newest first. An empty field matches all.
type Page struct {
	Agent, Peer string
	Before      string // the Cursor of the previous page's last session
	Limit       int64
}

// Cursor returns the Page.Before that continues a list after the session.
func (i Info) Cursor() string { return strconv.FormatInt(i.OpenedAt.UnixMicro(), 10) + "-" + i.ID }

// ListPage returns a page of sessions.
func (st *Store) ListPage(ctx context.Context, p Page) (infos []Info, err error) {
	opened, id := int64(math.MaxInt64), ""
	if p.Before != "" {
		var digits string
		digits, id, _ = strings.Cut(p.Before, "-")
		if opened, err = strconv.ParseInt(digits, 10, 64); err != nil {
			return nil, errors.New("that is not a position in the list of sessions")
		}
	}
	peer := `$4 = ''`
	if p.Peer != "" {
		peer = `lower(peer) = lower($4) AND peer = $4` // the first half has an index
	}
	rows, err := st.db.Query(ctx, `SELECT `+infoColumns+` FROM sessions WHERE opened_at <= $1 AND (opened_at < $1 OR id < $2)
		AND ($3 = '' OR agent = $3) AND `+peer+` ORDER BY opened_at DESC, id DESC LIMIT $5`, opened, id, p.Agent, p.Peer, p.Limit)
	err = store.Each(rows, err, func() error {
		infos = append(infos, Info{})
		return infos[len(infos)-1].scan(rows.Scan)
	})
	return infos, err
}

// SpellPeer returns a peer's name as its sessions have it, whatever case it is
// given in, or "" if it has none.
func (st *Store) SpellPeer(ctx context.Context, name string) (string, error) {
	if name == "" {
		return "", nil
	}
	names, err := store.Column[string](st.db.Query(ctx, `SELECT peer FROM sessions WHERE lower(peer) = lower($1) ORDER BY peer = $1 DESC LIMIT 1`, name))
	return strings.Join(names, ""), err
}
