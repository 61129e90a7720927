package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/sqlite"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	db, _ := sql.Open("sqlite", filepath.Join(dir, "app.db"))
	defer db.Close()
	_, _ = db.ExecContext(ctx, "CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT)")

	source, err := sqlite.New(sqlite.Options{URL: "app.db", Dir: dir, Table: "users"})
	if err != nil {
		log.Fatal(err)
	}
	description, err := source.Describe(ctx, extract.Request{})
	fmt.Println(description.Columns, description.Key, err)
	// Output: [{id integer} {email string}] [id] <nil>
}
