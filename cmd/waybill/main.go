// Command waybill loads data from databases and files into endpoints and tables.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/waybill/waybill/internal/cli"
)

func main() { os.Exit(run()) }

func run() int {
	// The rest of a cgroup's limit is for the program's own pages and stacks.
	// Where there is none to be read, the runtime's default stands.
	_, _ = memlimit.Set(memlimit.WithRatio(0.7))
	if os.Getenv("GOGC") == "" {
		paceCollector()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once, which loses nothing.
	return cli.Run(ctx, os.Args[1:], cli.Environment{
		Stdout: os.Stdout, Stderr: os.Stderr, LookupEnv: os.LookupEnv, Adapters: adapters{},
		Reloads: func() <-chan os.Signal {
			reloads := make(chan os.Signal, 1)
			signal.Notify(reloads, syscall.SIGHUP)
			return reloads
		},
	})
}
