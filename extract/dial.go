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

// TLS holds certificates as PEM text, in place of the files that a URL may name.
type TLS struct {
	// CA holds the authorities that vouch for the server.
	CA string
	// Certificate and PrivateKey are the client's.
	Certificate, PrivateKey string
}
