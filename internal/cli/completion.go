package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/config"
)

func (p *program) completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion SHELL",
		Short:     "Print the script that completes commands and names in bash, zsh, fish or powershell",
		Example:   "  source <(waybill completion bash)",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      takes(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			var script strings.Builder
			switch root := command.Root(); args[0] {
			case "bash":
				err = root.GenBashCompletionV2(&script, true)
			case "zsh":
				err = root.GenZshCompletion(&script)
			case "fish":
				err = root.GenFishCompletion(&script, true)
			case "powershell":
				err = root.GenPowerShellCompletionWithDesc(&script)
			default:
				err = usagef("the shell must be bash, zsh, fish or powershell, not %q", args[0])
			}
			if err != nil {
				return err
			}
			return p.output(map[string]string{"script": script.String()}, func(w io.Writer) { _, _ = io.WriteString(w, script.String()) })
		},
	}
}

// completeNames offers the config's names where a command's usage asks for a
// DATASET or a STREAM.
func (p *program) completeNames(command *cobra.Command) {
	ofDatasets, ofStreams := strings.Contains(command.Use, "DATASET"), strings.Contains(command.Use, "STREAM")
	if !ofDatasets && !ofStreams {
		return
	}
	command.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		c, err := config.Load(p.configPath, p.LookupEnv)
		switch {
		case err != nil, len(args) > 0 && !strings.Contains(command.Use, "..."):
			return nil, cobra.ShellCompDirectiveNoFileComp
		case ofDatasets && ofStreams:
			return append(orAll(nil, c.Datasets), orAll(nil, c.Streams)...), cobra.ShellCompDirectiveNoFileComp
		case ofDatasets:
			return orAll(nil, c.Datasets), cobra.ShellCompDirectiveNoFileComp
		}
		return orAll(nil, c.Streams), cobra.ShellCompDirectiveNoFileComp
	}
}
