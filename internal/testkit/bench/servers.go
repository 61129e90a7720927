//go:build linux

package main

import (
	"crypto/rand"
	"database/sql"
	_ "embed"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"

	"github.com/go-sql-driver/mysql"
)

//go:embed users.sql
var usersSQL string

// newDatabase makes a database on the server that a variable names, with the
// statements that query runs there, and returns its URL.
func (b *bench) newDatabase(variable string, query func(address, statement string) string) string {
	server := os.Getenv(variable)
	if server == "" {
		panic(variable + " is not set; run `make bench`, which starts the servers")
	}
	name := "bench_" + strings.ToLower(rand.Text()[:8])
	query(server, "CREATE DATABASE "+name)
	b.cleanups = append(b.cleanups, func() { query(server, "DROP DATABASE "+name) })
	address := must(url.Parse(server))
	address.Path = "/" + name
	return address.String()
}

func (b *bench) newPostgres() string { return b.newDatabase("WAYBILL_TEST_POSTGRES", b.psql) }
func (b *bench) newMySQL() string    { return b.newDatabase("WAYBILL_TEST_MYSQL", b.mysql) }
func (b *bench) newClickHouse() string {
	return b.newDatabase("WAYBILL_TEST_CLICKHOUSE_HTTP", b.clickhouse)
}

// users returns the URL of a database that has the benchmark's table.
func (b *bench) users(rows int) string {
	if b.postgres[rows] == "" {
		b.postgres[rows] = b.newPostgres()
		b.psql(b.postgres[rows], fmt.Sprintf("\\set rows %d\n%s\nCHECKPOINT;", rows, usersSQL))
	}
	return b.postgres[rows]
}

func (b *bench) psql(address, script string) string {
	var output strings.Builder
	command := exec.CommandContext(b.ctx, "psql", address, "-qAt", "-v", "ON_ERROR_STOP=1")
	command.Stdin, command.Stdout = strings.NewReader(script), &output
	timed(command)
	return strings.TrimSpace(output.String())
}

func (b *bench) mysql(address, statement string) string {
	parsed, config := must(url.Parse(address)), mysql.NewConfig()
	config.Net, config.Addr, config.DBName, config.User = "tcp", parsed.Host, parsed.Path[1:], parsed.User.Username()
	config.Passwd, _ = parsed.User.Password()
	db := sql.OpenDB(must(mysql.NewConnector(config)))
	defer db.Close()
	must(db.ExecContext(b.ctx, statement))
	return ""
}

func (b *bench) clickhouse(address, statement string) string {
	parsed := must(url.Parse(address))
	parsed.Path, parsed.RawQuery = "/", url.Values{"database": {parsed.Path[1:]}}.Encode()
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(b.ctx, http.MethodPost, parsed.String(), strings.NewReader(statement))))
	check(err)
	defer response.Body.Close()
	body := string(must(io.ReadAll(response.Body)))
	if response.StatusCode != http.StatusOK {
		panic("ClickHouse: " + body)
	}
	return strings.TrimSpace(body)
}
