package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill/waybill/extract"
)

// route says where each host is found: at its hostaddr, through the dialer, or
// as the driver finds it.
func route(config *pgconn.Config, dialer extract.Dialer) error {
	addresses, err := hostAddresses(config)
	if err != nil {
		return err
	}
	resolve := config.LookupFunc
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		switch {
		case addresses[host] != "":
			return []string{addresses[host]}, nil
		case dialer != nil:
			return []string{host}, nil
		}
		return resolve(ctx, host)
	}
	if dialer == nil {
		return nil
	}
	// The driver dials again without TLS, and a bastion counts each failed login.
	var failures sync.Map
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		_, failed := failures.Load(address)
		if failed {
			return nil, errors.New("not tried again")
		}
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			failures.Store(address, true)
			return nil, err
		}
		return dialled{conn, namedAddress{network, address}}, nil
	}
	return nil
}

func hostAddresses(config *pgconn.Config) (map[string]string, error) {
	list := take(config, "hostaddr")
	if list == "" {
		return nil, nil
	}
	hosts := slices.CompactFunc(attempts(config), func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
	given := strings.Split(list, ",")
	if len(given) != len(hosts) {
		return nil, fmt.Errorf("url: hostaddr has %d addresses for %d hosts; give one for each", len(given), len(hosts))
	}
	addresses := map[string]string{}
	for i, host := range hosts {
		addresses[host.Host] = given[i]
	}
	return addresses, nil
}

// dialled gives as its peer the address that was asked for, since that is
// where the driver sends a request to cancel.
type dialled struct {
	net.Conn
	address namedAddress
}

func (d dialled) RemoteAddr() net.Addr { return d.address }

type namedAddress struct{ network, address string }

func (a namedAddress) Network() string { return a.network }
func (a namedAddress) String() string  { return a.address }
