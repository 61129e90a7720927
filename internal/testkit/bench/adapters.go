//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// The users table again, for the other engines.
const (
	clickhouseUsers = `CREATE TABLE users ENGINE = MergeTree ORDER BY account_id AS
		SELECT toUUID(UUIDNumToString(MD5(toString(i)))) AS id, toInt64(i) AS account_id, concat('user', toString(i), '@example.com') AS email,
		concat('Name ', substring(lower(hex(MD5(toString(i * 7)))), 1, 12)) AS full_name, ['free', 'team', 'enterprise'][1 + i %% 3] AS plan,
		toDecimal64(i * 7919 %% 1000000, 2) / 100 AS balance, toBool(i %% 5 != 0) AS active, toInt32(i %% 250) AS seats,
		if(i %% 4 != 0, lower(hex(MD5(toString(i * 3)))), NULL) AS note, toDateTime64('2026-01-01 00:00:00', 6, 'UTC') + i AS updated_at
		FROM (SELECT number + 1 AS i FROM numbers(%d))`
	mariaDBUsers = `CREATE TABLE users (account_id BIGINT PRIMARY KEY, balance DECIMAL(12, 2), updated_at DATETIME)
		SELECT INSERT(INSERT(INSERT(INSERT(MD5(seq), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') AS id, seq AS account_id,
		CONCAT('user', seq, '@example.com') AS email, CONCAT('Name ', LEFT(MD5(seq * 7), 12)) AS full_name, ELT(1 + seq %% 3, 'free', 'team', 'enterprise') AS plan,
		seq * 7919 %% 1000000 / 100 AS balance, seq %% 5 <> 0 AS active, seq %% 250 AS seats, IF(seq %% 4 <> 0, MD5(seq * 3), NULL) AS note,
		'2026-01-01' + INTERVAL seq SECOND AS updated_at FROM seq_1_to_%d`
)

func (b *bench) sources() {
	clickhouse, mariaDB := b.newClickHouse(), b.newMySQL()
	b.clickhouse(clickhouse, fmt.Sprintf(clickhouseUsers, b.rows))
	b.mysql(mariaDB, fmt.Sprintf(mariaDBUsers, b.rows))
	b.psql(b.users(b.rows), fmt.Sprintf(`\copy users TO '%s' CSV HEADER`, filepath.Join(b.dir, "users.csv")))
	b.clickhouse(clickhouse, fmt.Sprintf("INSERT INTO FUNCTION file('%s') SELECT * FROM users", filepath.Join(b.dir, "users.parquet")))
	must(os.Stat(filepath.Join(b.dir, "users.parquet")))

	folder := fmt.Sprintf("vendor: files, url: %q", b.dir)
	for _, from := range []struct{ name, source, dataset string }{
		{"CSV, five columns typed", folder, "glob: users.csv, columns: {account_id: integer, balance: number, active: boolean, seats: integer, updated_at: timestamp}"},
		{"Parquet", folder, "glob: users.parquet"},
		{"MariaDB", fmt.Sprintf("vendor: mysql, url: %q", mariaDB), "table: users"},
		{"ClickHouse over HTTP", fmt.Sprintf("vendor: clickhouse, url: %q", clickhouse), "table: users"},
	} {
		s := b.plain(b.rows)
		s.source, s.dataset = from.source, from.dataset
		loads, floors := b.firstLoads(b.rows, s)
		reportFloors("First load from "+from.name, loads, floors)
	}
}

func (b *bench) tables() {
	for _, to := range []struct {
		name, kind, address string
		query               func(address, statement string) string
	}{
		{"PostgreSQL", "postgres", b.newPostgres(), b.psql},
		{"ClickHouse over HTTP", "clickhouse", b.newClickHouse(), b.clickhouse},
	} {
		s := b.plain(b.rows)
		s.destination = fmt.Sprintf("type: %s, url: %q, table: copied", to.kind, to.address)
		var loads, floors samples
		for range b.runs {
			p := b.newProject(s)
			floors, loads = append(floors, b.floor(b.rows)), append(loads, p.run(0))
			if got := to.query(to.address, "SELECT count(*) FROM copied"); got != strconv.Itoa(b.rows) {
				panic(fmt.Errorf("the table has %s rows, and should have %d", got, b.rows))
			}
			to.query(to.address, "DROP TABLE copied")
			p.remove()
		}
		reportFloors("First load into "+to.name, loads, floors)
	}
}
