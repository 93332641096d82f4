package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// Channel says who can read a conversation.
type Channel string

// The channels, each with tighter defaults than the last.
const (
	DM     Channel = "dm"
	Group  Channel = "group"
	Public Channel = "public"
)

// Plan is the most calls of each "SERVER.TOOL" in a whole session. Any other
// call is denied.
type Plan map[string]int

// Opening is what the host knows when a conversation begins.
type Opening struct {
	Peer      string         `json:"peer"`             // the host's id for the person; it stays in the log
	Channel   Channel        `json:"channel,omitzero"` // empty means DM
	Facts     map[string]any `json:"facts,omitzero"`   // for bind, budgets and rules
	Words     string         `json:"words,omitzero"`   // the peer's first message
	Addressed bool           `json:"addressed,omitzero"`
	Plan      Plan           `json:"plan,omitzero"` // nil means none
}

// Session is one conversation.
type Session struct {
	ID string `json:"id"`
	// Token is the agent's bearer token for MCP, good for this session alone.
	// Only Open returns it.
	Token string `json:"token"`
	// WordsVouch says whether Opening.Words counted as the user's.
	WordsVouch bool `json:"words_vouch"`

	client *Client
}

// Open starts a session.
func (c *Client) Open(ctx context.Context, o Opening) (*Session, error) {
	s := &Session{client: c}
	if err := c.do(ctx, http.MethodPost, o, s); err != nil {
		return nil, err
	}
	return s, nil
}

// Session returns a session that was opened earlier, perhaps by another process.
func (c *Client) Session(id string) *Session { return &Session{ID: id, client: c} }

// Close ends the session, with its token, servers and requests.
func (s *Session) Close(ctx context.Context) error {
	return s.client.do(ctx, http.MethodDelete, nil, new(struct{}), s.ID)
}

// Message is something that a person said.
type Message struct {
	Text      string `json:"text"`
	Peer      string `json:"peer,omitzero"`      // empty means the session's own
	Addressed bool   `json:"addressed,omitzero"` // in a group: it was addressed to the agent
}

// Words reports a message, before the model sees it. It returns whether the
// words count as the user's; if not, they are untrusted text.
func (s *Session) Words(ctx context.Context, m Message) (vouch bool, err error) {
	var out Session
	err = s.client.do(ctx, http.MethodPost, m, &out, s.ID, "words")
	return out.WordsVouch, err
}

// Text is untrusted text with secrets redacted. Fenced marks it as data for
// the model, which is hygiene and not a control.
type Text struct {
	Bare   string `json:"text"`
	Fenced string `json:"fenced"`
}

// Untrusted reports text from outside, before the model sees it. An approver is
// shown source as the place where a value first appeared.
func (s *Session) Untrusted(ctx context.Context, source, text string) (out Text, err error) {
	err = s.client.do(ctx, http.MethodPost, map[string]string{"source": source, "text": text}, &out, s.ID, "untrusted")
	return out, err
}

// SetPlan replaces the plan. Once the session is tainted, it can only narrow.
func (s *Session) SetPlan(ctx context.Context, plan Plan) error {
	return s.client.do(ctx, http.MethodPut, map[string]Plan{"plan": plan}, new(struct{}), s.ID, "plan")
}

// Tool is one of the host's tools as the model should see it: without its
// bound arguments.
type Tool struct {
	Name        string          `json:"name"` // SERVER.TOOL
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"inputSchema"`
}

// Tools lists the tools that the policy declares for this host.
func (s *Session) Tools(ctx context.Context) ([]Tool, error) {
	var out struct {
		Tools []Tool `json:"tools"`
	}
	err := s.client.do(ctx, http.MethodGet, nil, &out, s.ID, "tools")
	return out.Tools, err
}
