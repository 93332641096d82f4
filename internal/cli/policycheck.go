package cli

import (
	"strings"

	"github.com/spf13/cobra"
)

func policyCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check [FILE]",
		Short:   "Find the mistakes in a config file, without starting anything",
		Example: "  postern policy check\n  postern policy check support.yaml --json",
		Args:    cobra.MaximumNArgs(1),
	}
	file, asJSON := policyFileFlag(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 && cmd.Flags().Changed("config") {
			return usagef("name the file once: as FILE or with --config")
		} else if len(args) == 1 {
			*file = args[0]
		}
		p, err := unappliedPolicy(*file)
		if *asJSON {
			return printMistakes(cmd, err)
		} else if err != nil {
			return err
		}
		say(cmd.OutOrStdout(), "%s is valid: %s, %s. `postern apply` will check its tools and arguments against the servers.",
			*file, count(len(p.File.Servers), "server"), count(len(p.File.Rules), "rule"))
		return nil
	}
	return cmd
}

func printMistakes(cmd *cobra.Command, mistakes error) error {
	report := struct {
		Valid  bool     `json:"valid"`
		Errors []string `json:"errors"`
	}{Valid: mistakes == nil}
	if mistakes != nil {
		report.Errors = strings.Split(mistakes.Error(), "\n")
	}
	if err := printJSON(cmd.OutOrStdout(), report); err != nil || report.Valid {
		return err
	}
	return exitCode(1)
}
