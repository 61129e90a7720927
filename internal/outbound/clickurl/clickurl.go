// Package clickurl reads a ClickHouse URL the same way for sources,
// destinations and the lake.
package clickurl

import (
	"net"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// Parse is the driver's parser, but that https:// needs no secure=true and the
// native protocol no port. Its error may quote the password.
func Parse(address string) (*clickhouse.Options, error) {
	if base, query, _ := strings.Cut(address, "?"); strings.HasPrefix(address, "https://") {
		address = base + "?" + strings.TrimPrefix(query+"&secure=true", "&")
	}
	options, err := clickhouse.ParseDSN(address)
	if err != nil {
		return nil, err
	}
	port := ":9000"
	if options.TLS != nil {
		port = ":9440"
	}
	for i, host := range options.Addr {
		if _, _, err := net.SplitHostPort(host); err != nil && options.Protocol == clickhouse.Native {
			options.Addr[i] += port
		}
	}
	return options, nil
}
