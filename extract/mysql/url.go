package mysql

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

var (
	errForm = errors.New("url must look like mysql://user:password@host:3306/database")
	scheme  = regexp.MustCompile(`^[\w+:]+://`)
)

func (o Options) config() (*mysql.Config, error) {
	raw := o.URL
	if o.Untrusted {
		at, err := sqlsource.UntrustedURL(raw, []string{"mysql", "mariadb"}, "ssl-mode", "sslmode", "sslMode", "tls", "timeout")
		if err != nil {
			return nil, err
		}
		raw = at.String()
	}
	var config *mysql.Config
	var err error
	if scheme.MatchString(raw) {
		config, err = fromURL(raw)
	} else if config, err = mysql.ParseDSN(raw); err != nil || raw == "" || config.Net != "tcp" && config.Net != "tcp6" && config.Net != "unix" {
		err = errForm // the driver's error may quote the password
	}
	if err != nil {
		return nil, err
	}
	if err := secure(config, o.TLS); err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	config.Timeout = cmp.Or(config.Timeout, sqlsource.ConnectTimeout)
	// A URL copied from an application may ask for any of these. Without
	// AllowAllFiles, a server that asks for a file by LOCAL INFILE gets none.
	config.ParseTime, config.MultiStatements, config.AllowAllFiles, config.ColumnsWithAlias = false, false, false, false
	config.Logger = &mysql.NopLogger{}
	return config, config.Apply(mysql.Charset("utf8mb4", ""))
}

func fromURL(raw string) (*mysql.Config, error) {
	at, err := url.Parse(raw)
	if err != nil || sqlsource.CheckURL(raw) != nil {
		return nil, sqlsource.ErrURL
	}
	if at.Scheme != "mysql" && at.Scheme != "mariadb" || at.Hostname() == "" {
		return nil, errForm
	}
	address := net.JoinHostPort(at.Hostname(), cmp.Or(at.Port(), "3306"))
	config, err := mysql.ParseDSN("tcp(" + address + ")/?" + at.Query().Encode())
	if err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	config.DBName = strings.TrimPrefix(at.Path, "/")
	config.User = cmp.Or(take(config, "user"), at.User.Username())
	password, _ := at.User.Password()
	config.Passwd = cmp.Or(take(config, "password"), password)
	return config, nil
}

// take removes a parameter that the driver would set as a server variable. It
// finds ssl-mode under the name sslmode, and sslMode too.
func take(config *mysql.Config, name string) (value string) {
	for key := range config.Params {
		if strings.EqualFold(strings.NewReplacer("-", "", "_", "").Replace(key), name) {
			value = config.Params[key]
			delete(config.Params, key)
		}
	}
	return value
}

// secure applies ssl-mode, ssl-ca, ssl-cert and ssl-key as MySQL's client does.
func secure(config *mysql.Config, given extract.TLS) error {
	mode, ca := take(config, "sslmode"), take(config, "sslca")
	cert, key := take(config, "sslcert"), take(config, "sslkey")
	if mode == "" {
		switch {
		case config.TLSConfig == "false":
			mode = "DISABLED"
		case config.TLSConfig == "true" || ca != "" || given.CA != "":
			mode = "VERIFY_IDENTITY"
		case config.TLSConfig == "skip-verify":
			mode = "REQUIRED"
		default:
			mode = "PREFERRED"
		}
	}
	host, _, _ := net.SplitHostPort(config.Addr)
	settings := &tls.Config{ServerName: host, InsecureSkipVerify: true}
	config.TLS, config.TLSConfig, config.AllowFallbackToPlaintext = settings, "", false
	switch strings.ToUpper(mode) {
	case "DISABLED":
		if given != (extract.TLS{}) {
			return sqlsource.ErrNoTLS
		}
		config.TLS = nil
	case "PREFERRED":
		config.AllowFallbackToPlaintext = given == extract.TLS{}
		settings.InsecureSkipVerify = given.CA == ""
	case "REQUIRED":
		if ca != "" || given.CA != "" {
			settings.VerifyConnection = sqlsource.VerifyChain(settings)
		}
	case "VERIFY_CA":
		settings.VerifyConnection = sqlsource.VerifyChain(settings)
	case "VERIFY_IDENTITY":
		settings.InsecureSkipVerify = false
	default:
		return fmt.Errorf("ssl-mode is %q; use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", mode)
	}
	if ca != "" {
		content, err := os.ReadFile(ca)
		if err != nil {
			return fmt.Errorf("ssl-ca: %w", err)
		}
		if settings.RootCAs = x509.NewCertPool(); !settings.RootCAs.AppendCertsFromPEM(content) {
			return fmt.Errorf("ssl-ca: %s holds no PEM certificate", ca)
		}
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
		if err != nil {
			return fmt.Errorf("ssl-cert and ssl-key: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return sqlsource.AddCertificates(settings, given)
}
