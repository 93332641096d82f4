package service

import (
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/upstream"
	"github.com/postern/postern/internal/wire"
)

// reach says how to start or contact a configured server.
func (s *Service) reach(workspace, name string, server *config.Server, program wire.Value) (*upstream.Server, error) {
	reached, err := s.Launcher.Server(workspace, name, server, program)
	if err != nil {
		return nil, err
	}
	s.Logins.Attach(reached, server)
	return reached, nil
}
