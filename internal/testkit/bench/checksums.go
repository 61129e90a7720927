//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// link is a proxy on loopback that counts the bytes of both directions, and can slow them.
type link struct {
	// address is the server's URL through the proxy.
	address              string
	bytes, bitsPerSecond atomic.Int64
}

func (b *bench) newLink(server string) *link {
	at, l := must(url.Parse(server)), new(link)
	listener, target := must(new(net.ListenConfig).Listen(b.ctx, "tcp", "127.0.0.1:0")), at.Host
	b.cleanups = append(b.cleanups, func() { _ = listener.Close() })
	ctx := b.ctx
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(ctx, "tcp", target)
			if err != nil {
				_ = near.Close() // The program fails, and with it the benchmark.
				continue
			}
			go l.carry(near, far)
			go l.carry(far, near)
		}
	}()
	at.Host = listener.Addr().String()
	l.address = at.String()
	return l
}

func (l *link) carry(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	const slack = 5 * time.Millisecond // A late wake-up is made good, but idle time is not saved up.
	buffer, due := make([]byte, 64<<10), time.Now()
	for {
		n, err := from.Read(buffer)
		l.bytes.Add(int64(n))
		if rate := l.bitsPerSecond.Load(); rate > 0 {
			if earliest := time.Now().Add(-slack); due.Before(earliest) {
				due = earliest
			}
			due = due.Add(time.Duration(8 * int64(n) * int64(time.Second) / rate))
			time.Sleep(time.Until(due))
		}
		if _, failed := to.Write(buffer[:n]); failed != nil || err != nil {
			return
		}
	}
}

// megabytes returns what the link carried during some work.
func (l *link) megabytes(work func()) float64 {
	before := l.bytes.Load()
	work()
	return float64(l.bytes.Load()-before) / 1e6
}

// summed is a copy of the users table, read with checksums through a link.
type summed struct {
	project
	link  *link
	query func(statement string)
	// update is the start of a statement that changes rows, up to its condition.
	update string
	// newID makes a key from a row's email.
	newID  string
	rounds int
}

func (b *bench) newSummed(vendor, address string, query func(address, statement string) string) *summed {
	s := &summed{
		link: b.newLink(address), query: func(statement string) { query(address, statement) },
		update: "UPDATE users SET seats = seats + 1",
	}
	parts := b.plain(b.rows)
	parts.source = fmt.Sprintf("vendor: %s, url: %q", vendor, s.link.address)
	parts.dataset += ", change_detection: checksum, detect_deletes: true"
	s.project = b.newProject(parts)
	s.run(b.rows)
	return s
}

// scatter changes a thousandth of the rows, and returns how many: a third each
// are updated, deleted and inserted. Their keys are hashes, and so fall at random.
func (s *summed) scatter() int {
	const every = 3000
	among := func(offset int) string {
		return fmt.Sprintf(" WHERE account_id BETWEEN 1 AND %d AND account_id %% %d = %d", s.rows/every*every, every, 3*s.rounds+offset)
	}
	s.query(s.update + among(0))
	s.query("DELETE FROM users" + among(1))
	s.query("INSERT INTO users (id, account_id, email, full_name, plan, balance, active, seats, note, updated_at) SELECT " +
		s.newID + ", -account_id, email, full_name, plan, balance, active, seats, note, updated_at FROM users" + among(2))
	s.rounds++
	return 3 * (s.rows / every)
}

// measure reports quiet runs and one after scatter, beside PostgreSQL's COPY.
func (s *summed) measure(name string, runs int, copyMB float64) {
	var quiet, changed, floors samples
	var quietMB float64
	for range runs {
		floors = append(floors, s.floor(s.rows))
		quietMB = max(quietMB, s.link.megabytes(func() { quiet = append(quiet, s.run(0)) }))
	}
	changes := s.scatter()
	changedMB := s.link.megabytes(func() { changed = samples{s.run(changes)} })
	share := func(work string, megabytes float64) {
		percent := 100 * megabytes / copyMB
		report(work+": bytes", fmt.Sprintf("%.3f MB", megabytes), fmt.Sprintf("COPY = %.0f MB", copyMB), fmt.Sprintf("%.3f%%", percent), "")
	}
	work := "Checksums in " + name
	share(work+", nothing changed", quietMB)
	reportFloors(work+", nothing changed", quiet, floors)
	share(work+", 0.1% changed", changedMB)
	reportFloors(work+", 0.1% changed", changed, floors)
}

func (b *bench) checksums() {
	counted := b.newLink(b.users(b.rows))
	copyMB := counted.megabytes(func() { timed(exec.CommandContext(b.ctx, "psql", counted.address, "-c", "COPY users TO STDOUT")) })

	// A database of its own, since other scenarios count the rows of theirs.
	own := b.newDatabase("WAYBILL_TEST_POSTGRES", func(address, statement string) string {
		if strings.HasPrefix(statement, "CREATE") {
			statement += " TEMPLATE " + path.Base(must(url.Parse(b.users(b.rows))).Path)
		}
		return b.psql(address, statement)
	})
	postgres := b.newSummed("postgres", own, b.psql)
	postgres.newID = "md5(email)::uuid"
	postgres.measure("PostgreSQL", b.runs, copyMB)
	postgres.throttled()
	postgres.remove()

	address := b.newMySQL()
	b.mysql(address, fmt.Sprintf(mariaDBUsers, b.rows))
	mariaDB := b.newSummed("mysql", address, b.mysql)
	mariaDB.newID = "MD5(email)"
	mariaDB.measure("MariaDB", 1, copyMB)
	mariaDB.remove()

	address = b.newClickHouse()
	b.clickhouse(address, fmt.Sprintf(clickhouseUsers, b.rows))
	clickhouse := b.newSummed("clickhouse", address, func(address, statement string) string {
		return b.clickhouse(address, statement+" SETTINGS mutations_sync = 1")
	})
	clickhouse.update, clickhouse.newID = "ALTER TABLE users UPDATE seats = seats + 1", "toUUID(UUIDNumToString(MD5(email)))"
	clickhouse.measure("ClickHouse", 1, copyMB)
	clickhouse.remove()
}

// throttled compares checksums with the same dataset without them, over a slow link.
func (s *summed) throttled() {
	const megabits = 100
	s.link.bitsPerSecond.Store(megabits * 1e6)
	quiet := samples{s.run(0)}
	changed := samples{s.run(s.scatter())}
	file := filepath.Join(s.dir, "waybill.yaml")
	check(os.WriteFile(file, bytes.Replace(must(os.ReadFile(file)), []byte("change_detection: checksum"), []byte("change_detection: auto"), 1), 0o600))
	full := samples{s.run(0)}

	work := "At " + strconv.Itoa(megabits) + " Mbit/s, "
	report(work+"a full read, nothing changed", full.time(), "", "", full.memory())
	for i, runs := range []samples{quiet, changed} {
		report(work+"checksums, "+[]string{"nothing", "0.1%"}[i]+" changed", runs.time(), "full read = "+full.time(),
			fmt.Sprintf("%.0f%%", 100*runs.median()/full.median()), runs.memory())
	}
}
