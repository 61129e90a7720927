package cli

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
)

// release is set by the linker for release archives.
var release string

func version() string {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return cmp.Or(release, module, "(devel)")
}

func (p *program) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the formats of state that it writes",
		Args:  takes(0),
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version       string `json:"version"`
				Go            string `json:"go"`
				LakeFormat    int    `json:"lake_format"`
				ControlFormat int    `json:"control_format"`
			}{version(), runtime.Version(), lake.Format, control.Format}
			return p.output(v, func(w io.Writer) {
				fmt.Fprintf(w, "waybill %s (%s, lake format %d, control format %d)\n", v.Version, v.Go, v.LakeFormat, v.ControlFormat)
			})
		},
	}
}
