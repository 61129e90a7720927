package extract

import (
	"context"
	"net"
)

// Dialer makes a source's connections, as [net.Dialer] does. It is given host
// names unresolved.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}
