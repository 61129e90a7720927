package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/cli/starter"
)

func (p *program) initCommand() *cobra.Command {
	options := starter.Options{LookupEnv: p.LookupEnv}
	command := &cobra.Command{
		Use:   "init [SOURCE [ENDPOINT]]",
		Short: "Write a first config, with key and cursor columns proposed",
		Long: "Write a first config, with key and cursor columns proposed, and how its files are written.\n\n" +
			"SOURCE is a database's URL, a SQLite file, a data file, a folder or a pattern, also in a bucket.\n" +
			"ENDPOINT is the URL that is to receive the records. Nothing is sent to it yet.\n" +
			"Passwords and tokens are left out of the file, and a secret to sign requests with is made beside it.\n" +
			"With no arguments it writes a config to fill in.",
		Example: "  waybill init customers.csv https://api.example.com/customers\n" +
			"  waybill init \"$DATABASE_URL\" https://api.example.com/users --table users",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 2 {
				return errors.New("init takes one source and one endpoint; put a pattern in quotes, as in 'exports/*.csv'")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			args = append(args, "", "")
			options.Path, options.Source, options.Endpoint = p.configPath, args[0], args[1]
			if options.Source == "" && (options.Endpoint+options.Table+options.Vendor != "" || len(options.Key) > 0) {
				return usagef("name the source first: a database's URL, a file or a folder")
			}
			written, err := starter.Write(command.Context(), options, p.Adapters)
			if errors.As(err, new(starter.UsageError)) {
				return usageError{err}
			} else if err != nil {
				return err
			}
			return p.output(written, func(w io.Writer) { p.printWritten(w, written) })
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Table, "table", "", "the `TABLE` to read, if the database has several")
	flags.StringArrayVar(&options.Key, "key", nil, "the primary key's `COLUMN`; may be repeated")
	flags.StringVar(&options.Vendor, "vendor", "", "the source's `VENDOR`, where its URL or name does not tell")
	flags.StringVar(&options.Name, "name", "", "the dataset's `NAME`, which also sets the others apart from another config's")
	flags.StringVar(&options.Encoding, "encoding", "", "the `ENCODING` of files that are not UTF-8, such as windows-1252")
	flags.StringArrayVar(&options.Set, "set", nil, "another key of the dataset, as `KEY=VALUE`; may be repeated")
	flags.StringArrayVar(&options.Headers, "header", nil, "a header for the endpoint, as `'Name: value'`; may be repeated")
	flags.BoolVar(&options.Batch, "batch", false, "send many records in each request")
	return command
}

func (p *program) printWritten(w io.Writer, written starter.Written) {
	var next [][]string
	if written.KeyReason == "" {
		fmt.Fprintf(w, "Wrote %s. Put your own source and endpoint in it.\n", printable(written.File))
	} else {
		fmt.Fprintf(w, "Wrote %s, with the dataset %s.\n", printable(written.File), written.Dataset)
		fmt.Fprintf(w, "  Key:    %s (%s)\n", printable(strings.Join(written.Key, ", ")), written.KeyReason)
		for _, s := range written.Settings {
			fmt.Fprintf(w, "  Set:    %s: %s (%s)\n", s.Key, printable(s.Value), printable(s.Reason))
		}
		if written.Cursor != "" {
			fmt.Fprintf(w, "  Cursor: %s (remove it unless every change to a row sets it)\n", printable(written.Cursor))
		}
	}
	if written.SecretFile != "" {
		fmt.Fprintf(w, "  Secret: %s (it signs each request; give it to the receiver, and keep it out of version control)\n", printable(written.SecretFile))
	}
	for _, variable := range written.Variables {
		next = append(next, []string{"export " + variable.Name + "='...'", "# " + variable.Meaning})
	}
	var flag string
	if p.configPath != defaultConfig {
		flag = " -c " + shellWord(p.configPath)
	}
	fmt.Fprint(w, "\nNext:\n")
	table(w, append(next,
		[]string{"waybill check --connect" + flag, "# test the config and the source"},
		[]string{"waybill plan" + flag, "# see what would be sent"},
		[]string{"waybill run" + flag, "# send it"}))
}
