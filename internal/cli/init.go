package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
)

func init() { register(groupSetUp, initCommand) }

const starterConfig = `# Postern's policy. Editing this file changes nothing until "postern apply".
version: 1
servers: {}
`

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "init",
		Short:   "Make the state, its first operator and ./postern.yaml",
		Example: "  postern init",
		Args:    cobra.NoArgs,
	}
	p := proofFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, fresh, err := install(p)
		if err != nil {
			return err
		}
		if fresh {
			say(cmd.OutOrStdout(), "Made the state in %s, with %s as its operator.", c.Home, p.person.Name)
		}
		if _, err := os.Stat(defaultConfig); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return os.WriteFile(defaultConfig, []byte(starterConfig), 0o644)
	}
	return cmd
}
