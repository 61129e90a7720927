package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/server/console"
	"github.com/waybill/waybill/internal/server/portal"
	"github.com/waybill/waybill/internal/store/state"
)

// Server is a Waybill that keeps schedules and serves its API and console.
type Server struct {
	*App
	// URL is where the server is reached from its own machine.
	URL string

	adapters Adapters
	http     *http.Server
	requests sync.RWMutex
	failed   chan error
}

// Serve starts a server. Stop must follow.
func Serve(ctx context.Context, c *config.Config, adapters Adapters) (*Server, error) {
	opened, err := state.Open(ctx, c.State)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Server.Listen)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w; set server.listen to a free address", err), opened.Close())
	}
	s := &Server{App: &App{State: opened}, URL: localURL(listener.Addr().(*net.TCPAddr)), failed: make(chan error, 1)}
	s.publicURL, s.adapters, s.reload = cmp.Or(c.Server.PublicURL, s.URL), adapters, s.Reload
	if err = s.needAPIKey(ctx, c); err == nil {
		err = opened.Advertise(s.URL) // A command that comes early waits in the listener's queue.
	}
	if err == nil {
		err = s.start(ctx, c, adapters)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close(), opened.Close())
	}

	console.Mount(s.API, clockwork.NewRealClock())
	portal.Mount(s.API)
	s.http = &http.Server{
		Handler: s, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	go func() { s.failed <- s.http.Serve(listener) }()
	return s, nil
}

func localURL(address *net.TCPAddr) string {
	host := address.IP.String()
	if address.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(address.Port))
}

// needAPIKey reads or makes the generated key, if a config gives none.
func (s *Server) needAPIKey(ctx context.Context, c *config.Config) error {
	if c.Server.APIKey != "" {
		return nil
	}
	key, err := s.State.GeneratedAPIKey(ctx)
	if err == nil {
		s.ownKey.Store(&key)
	}
	return err
}

// Reload reads the config again and puts it in force, or fails and leaves the old one.
func (s *Server) Reload(ctx context.Context) error {
	old := s.Engine.Config()
	c, err := old.Reread()
	if err != nil {
		return err
	}
	if _, err := Check(c, s.adapters); err != nil {
		return err
	}
	if c.State != old.State || c.Server.Listen != old.Server.Listen || c.Server.PublicURL != old.Server.PublicURL {
		return errors.New("state, server.listen and server.public_url cannot change while the server runs; restart it")
	}
	if len(c.Datasets)+len(c.Products) == 0 && len(old.Datasets)+len(old.Products) > 0 {
		return errors.New("it has no datasets, as if it were only half written; restart the server if that is meant")
	}
	if err := s.needAPIKey(ctx, c); err != nil {
		return err
	}
	return s.Engine.Reload(ctx, c)
}

// Failed yields why the listener stopped, if it does before Stop.
func (s *Server) Failed() <-chan error { return s.failed }

// Stop drains the runs under way, for up to server.drain_timeout or until ctx
// ends. The API goes on answering meanwhile, so acknowledgements are not lost.
func (s *Server) Stop(ctx context.Context) error {
	s.stopping.Store(true)
	drain, cancel := context.WithTimeout(ctx, s.Engine.Config().Server.DrainTimeout)
	defer cancel()
	err := s.Engine.Stop(drain)

	last, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if s.http.Shutdown(last) != nil {
		_ = s.http.Close()
	}
	s.requests.Lock() // The state must outlive every request that reads it.
	return errors.Join(err, s.State.Close())
}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !s.requests.TryRLock() {
		http.Error(w, "the server is stopping", http.StatusServiceUnavailable)
		return
	}
	defer s.requests.RUnlock()
	s.API.ServeHTTP(w, r)
}
