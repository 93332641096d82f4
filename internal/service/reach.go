package service

import (
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/upstream"
	"github.com/postern/postern/internal/wire"
)

// reach says how to start or contact a configured server.
func (s *Service) reach(workspace, name string, server *config.Server, program wire.Value) (*upstream.Server, error) {
	return s.Launcher.Server(workspace, name, server, program)
}
