package demo

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// site is a temporary folder with a config, and the receiver that it names.
type site struct {
	dir, config string
	url         string // the receiver's
	receiver    *http.Server
}

// newSite writes the config with the receiver's URL in place of RECEIVER.
func newSite(ctx context.Context, config string, receiver http.Handler) (*site, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	url := "http://" + listener.Addr().String()
	s := &site{
		config: strings.ReplaceAll(config, "RECEIVER", url), url: url,
		receiver: &http.Server{Handler: receiver, ReadHeaderTimeout: 10 * time.Second},
	}
	go func() { _ = s.receiver.Serve(listener) }() // If it stops early, the loads say so.
	if s.dir, err = os.MkdirTemp("", "waybill-demo-"); err == nil {
		err = os.WriteFile(s.ConfigPath(), []byte(s.config), 0o600)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// ConfigPath is the file that commands take with -c.
func (s *site) ConfigPath() string { return filepath.Join(s.dir, "waybill.yaml") }

// Close stops the receiver and removes the folder.
func (s *site) Close() error { return errors.Join(s.receiver.Close(), os.RemoveAll(s.dir)) }
