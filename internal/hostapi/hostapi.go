// Package hostapi is the door for a team's own application: the JSON API in
// openapi.yaml. Every route takes a host's token, which the model never holds.
// A host can open sessions, say what was said in them, and have its own tools
// decided and recorded. It cannot approve, unlock or change policy.
package hostapi

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/approval"
	"github.com/postern/postern/internal/credential"
	"github.com/postern/postern/internal/gate"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/wire"
)

// Prefix starts every path.
const Prefix = "/v1/"

//go:embed openapi.yaml
var openAPI []byte

// request is an authenticated request.
type request struct {
	*http.Request
	host *gate.Host
}

type operation func(context.Context, request) (any, error)

var operations = map[string]operation{
	"POST /v1/sessions":                                     openSession,
	"DELETE /v1/sessions/{session}":                         inSession(closeSession),
	"POST /v1/sessions/{session}/words":                     inSession(reportWords),
	"POST /v1/sessions/{session}/untrusted":                 inSession(reportUntrusted),
	"PUT /v1/sessions/{session}/plan":                       inSession(declarePlan),
	"GET /v1/sessions/{session}/tools":                      inSession(listTools),
	"POST /v1/sessions/{session}/actions":                   inSession(authorize),
	"POST /v1/sessions/{session}/actions/{action}/outcome":  inSession(reportOutcome),
	"GET /v1/sessions/{session}/requests/{request}":         inSession(pollRequest),
	"POST /v1/sessions/{session}/requests/{request}/resume": inSession(resume),
}

// New returns the handler for Prefix.
func New(g *gate.Gate) http.Handler {
	mux := http.NewServeMux()
	for pattern, do := range operations {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var reply any
			host, err := g.AuthenticateHost(r.Context(), bearer(r))
			if err == nil {
				reply, err = do(r.Context(), request{Request: r, host: host})
			}
			respond(w, reply, err)
		})
	}
	mux.HandleFunc("GET /v1/openapi.yaml", func(w http.ResponseWriter, r *http.Request) {
		if _, err := g.AuthenticateHost(r.Context(), bearer(r)); err != nil {
			respond(w, nil, err)
			return
		}
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPI)
	})
	return mux
}

func bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// inSession adapts an operation on the session that the path names.
func inSession[In any](do func(context.Context, *gate.Conversation, request, In) (any, error)) operation {
	return func(ctx context.Context, r request) (any, error) {
		in, err := read[In](r)
		if err != nil {
			return nil, err
		}
		c, err := r.host.Conversation(ctx, r.PathValue("session"))
		if err != nil {
			return nil, err
		}
		defer c.Release()
		return do(ctx, c, r, in)
	}
}

// read decodes a body as strictly as an MCP message, under the same limits.
func read[In any](r request) (in In, err error) {
	body, err := wire.ReadBody(r.Body, r.ContentLength)
	if err == nil && len(body) > 0 {
		if err = json.Unmarshal(body, &in, json.RejectUnknownMembers(true)); err == nil {
			_, err = wire.Parse(wire.AppendNotification(nil, "host", wire.Set(nil, "body", body)))
		}
	}
	if err != nil {
		err = fmt.Errorf("%w: %w", gate.ErrInvalid, err)
	}
	return in, err
}

var failures = []struct {
	err    error
	status int
	code   string
}{
	{credential.ErrUnknown, http.StatusUnauthorized, "unauthorized"},
	{wire.ErrTooLarge, http.StatusRequestEntityTooLarge, "too_large"},
	{gate.ErrInvalid, http.StatusBadRequest, "invalid"},
	{gate.ErrUnknownPeer, http.StatusForbidden, "unknown_peer"},
	{gate.ErrNoPolicy, http.StatusForbidden, "no_policy"},
	{session.ErrNotFound, http.StatusNotFound, "not_found"},
	{approval.ErrNotFound, http.StatusNotFound, "not_found"},
	{session.ErrClosed, http.StatusGone, "session_ended"},
	{gate.ErrPlanWidens, http.StatusConflict, "plan_widens"},
	{gate.ErrNotAuthorized, http.StatusConflict, "not_running"},
	{session.ErrKeyMismatch, http.StatusConflict, "idempotency_key_reused"},
}

type failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func respond(w http.ResponseWriter, reply any, err error) {
	status := http.StatusOK
	if err != nil {
		status, reply = http.StatusServiceUnavailable, failure{"unavailable", "Postern cannot use its store: an operator can see why with `postern status`"}
	}
	for _, known := range failures {
		if errors.Is(err, known.err) {
			status, reply = known.status, failure{known.code, err.Error()}
			break
		}
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, reply, jsontext.PreserveRawStrings(true), jsontext.AllowInvalidUTF8(true))
}
