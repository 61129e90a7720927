package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

func TestInitKeepsADatabasesPasswordOutOfTheFile(t *testing.T) {
	t.Parallel()
	database := testserver.Postgres(t)
	testserver.Exec(t, database,
		`CREATE TABLE "Order Lines" ("order" int, "line #" int, "updatedAt" timestamptz, PRIMARY KEY ("order", "line #"))`,
		`INSERT INTO "Order Lines" VALUES (1, 1, now()), (1, 2, now())`, `CREATE TABLE other (id int)`)
	address, err := url.Parse(database)
	must(t, err)
	password, has := address.User.Password()
	if !has {
		password = "not-asked-for"
		address.User = url.UserPassword(address.User.Username(), password)
	}
	f, receiver := newFolder(t, ""), rig.NewReceiver(t)
	f.Run("init", address.String(), receiver.URL).Exits(2).Says("--table", "other")
	f.Run("init", address.String(), receiver.URL, "--table", "othr").Exits(1).Says("did you mean")
	said := f.OK("init", address.String(), receiver.URL, "--table", `"Order Lines"`).Says("order, line #", "updatedAt", "export SOURCE_URL=")
	if text := f.Read("waybill.yaml") + said.Stdout; strings.Contains(text, password+"@") {
		t.Errorf("the password shows:\n%s", text)
	}
	f.Env = []string{"SOURCE_URL=" + address.String()}
	f.OK("run").Says("2 delivered")
}

func TestInitSamplesTablesWithoutAUniqueKey(t *testing.T) {
	t.Parallel()
	for vendor, table := range map[string]struct {
		database func(testing.TB) string
		create   string
	}{
		"mysql":      {testserver.MySQL, `CREATE TABLE visits AS SELECT 1 AS id, seq AS visit_id FROM seq_1_to_12000`},
		"clickhouse": {testserver.ClickHouseHTTP, `CREATE TABLE visits ENGINE = MergeTree ORDER BY id AS SELECT 1 AS id, number AS visit_id FROM numbers(12000)`},
	} {
		t.Run(vendor, func(t *testing.T) {
			t.Parallel()
			database := table.database(t)
			testserver.Exec(t, database, table.create)
			newFolder(t, "").OK("init", database, "--vendor", vendor).Says("visit_id (unique in the first 10000 rows)")
		})
	}
}

func TestInitMakesASecretThatSignsRequests(t *testing.T) {
	t.Parallel()
	f, receiver := newFolder(t, ""), rig.NewReceiver(t)
	f.Write("users.csv", "id,name\n1,Ada\n")
	said := f.OK("init", "users.csv", receiver.URL).Says(".waybill.secret")
	secret := strings.TrimSpace(f.Read(".waybill.secret"))
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	must(t, err)
	file, err := os.Stat(f.Path(".waybill.secret"))
	if must(t, err); len(key) != 32 || file.Mode().Perm() != 0o600 {
		t.Errorf("the secret has %d bytes, in a file of mode %s", len(key), file.Mode())
	}
	if text := f.Read("waybill.yaml") + said.Stdout + f.OK("plan").Stdout; strings.Contains(text, secret[len("whsec_"):]) {
		t.Errorf("the secret shows:\n%s", text)
	}

	must(t, os.Remove(f.Path("waybill.yaml")))
	f.OK("init", "users.csv", receiver.URL) // The receiver may have the first secret by now.
	f.OK("run")
	request, mac := receiver.Requests()[0], hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", request.Header.Get("Webhook-Id"), request.Header.Get("Webhook-Timestamp"), request.Body)
	if got, want := request.Header.Get("Webhook-Signature"), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)); got != want {
		t.Errorf("the signature is %q, want %q", got, want)
	}

	f.OK("init", "users.csv", receiver.URL, "-c", "other.yaml")
	if f.Read(".other.secret") == f.Read(".waybill.secret") {
		t.Error("two configs got the same secret")
	}
}
