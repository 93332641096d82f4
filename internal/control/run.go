package control

import (
	"context"
	"fmt"

	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/launch"
)

// RunPolicy is what an agent may reach under `postern run`.
type RunPolicy struct {
	Workspace string     `json:"workspace"`
	Allowed   config.Run `json:"allowed"`
}

// GetRunPolicy returns the applied `run` key for the agent that holds a token.
var GetRunPolicy = route("/run/policy", func(ctx context.Context, b *Backend, token string) (RunPolicy, error) {
	caller, err := b.Gate.Authenticate(ctx, token)
	if err != nil {
		return RunPolicy{}, err
	}
	version := b.Authority.Current(caller.Workspace)
	if version == nil || version.Policy == nil {
		return RunPolicy{}, fmt.Errorf("workspace %s has no policy in force: run `postern apply`", caller.Workspace)
	}
	return RunPolicy{caller.Workspace, version.File.Run}, nil
})

// LogRunEvent puts a confined agent's connection, or refusal, in the service's log.
var LogRunEvent = action("/run/event", func(_ context.Context, b *Backend, event launch.Event) error {
	b.Launcher.Record(event)
	return nil
})
