// Package state opens the two stores: in a folder that one process owns, or in
// the databases that a cluster shares.
package state

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/control"
	"github.com/waybill/waybill/internal/keys"
	"github.com/waybill/waybill/internal/lake"
	"github.com/waybill/waybill/internal/lake/pebblelake"
)

// What a state folder holds.
const (
	lockFile     = "lock"
	controlFile  = "control.db"
	lakeDir      = "lake"
	artifactsDir = "artifacts"
	apiKeyFile   = "api_key"
	serverFile   = "server"
)

// ErrInUse means that another process owns the state folder.
var ErrInUse = errors.New("is in use by another Waybill process; wait for it to end, or run `waybill serve`, which any number of commands can work through")

// State is the open stores.
type State struct {
	Lake    lake.Lake
	Control *control.DB
	Keys    *keys.Ring
	// Dir is empty for a cluster, and Postgres is nil for a folder.
	Dir      string
	Postgres *sql.DB

	lock     *flock.Flock
	tidyLake func(context.Context) error
}

// Open opens the state, and creates it if it is new.
func Open(ctx context.Context, where config.State) (*State, error) {
	s := &State{Dir: where.Dir}
	open := s.openFolder
	if where.Dir == "" {
		open = func(ctx context.Context) error { return s.openCluster(ctx, where) }
	}
	if err := open(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Keys = keys.NewRing(s.Control)
	return s, nil
}

func (s *State) openFolder(ctx context.Context) (err error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return fmt.Errorf("make the state folder: %w", err)
	}
	lock := flock.New(filepath.Join(s.Dir, lockFile))
	if locked, err := lock.TryLock(); err != nil {
		return fmt.Errorf("lock the state folder: %w", err)
	} else if !locked {
		return fmt.Errorf("the state in %s %w", s.Dir, ErrInUse)
	}
	s.lock = lock
	if err := os.RemoveAll(filepath.Join(s.Dir, serverFile)); err != nil { // Left by a server that was killed.
		return err
	}
	if s.Control, err = control.OpenSQLite(ctx, filepath.Join(s.Dir, controlFile)); err != nil {
		return err
	}
	opened, err := pebblelake.Open(filepath.Join(s.Dir, lakeDir), pebblelake.Options{})
	if err == nil {
		s.Lake = opened
	}
	return err
}

// ArtifactsDir is where a server keeps batch files, or "" in a cluster.
func (s *State) ArtifactsDir() string {
	if s.Dir == "" {
		return ""
	}
	return filepath.Join(s.Dir, artifactsDir)
}

// Tidy frees the room of records that were replaced, where the lake does not
// do so as it goes.
func (s *State) Tidy(ctx context.Context) error {
	if s.tidyLake == nil {
		return nil
	}
	return s.tidyLake(ctx)
}

// Close releases whatever is open.
func (s *State) Close() (err error) {
	if s.Lake != nil {
		err = s.Lake.Close()
	}
	if s.Control != nil {
		err = errors.Join(err, s.Control.Close())
	} else if s.Postgres != nil {
		err = errors.Join(err, s.Postgres.Close())
	}
	if s.lock != nil {
		err = errors.Join(err, os.RemoveAll(filepath.Join(s.Dir, serverFile)), s.lock.Close())
	}
	return err
}
