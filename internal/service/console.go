package service

import (
	"context"

	"github.com/postern/postern/internal/config"
)

// openConsole starts the console's listener and returns its URL.
func (s *Service) openConsole(context.Context, *servers, config.Listen) (string, error) {
	return "", nil
}
