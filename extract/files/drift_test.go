package files

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/store/lake/pebblelake"
)

// drop is a folder that is extracted into a lake.
type drop struct {
	place
	t    *testing.T
	lake lake.Lake
}

func newDrop(t *testing.T, files ...string) drop {
	stored, err := pebblelake.Open(t.TempDir(), pebblelake.Options{})
	must(t, err)
	t.Cleanup(func() { stored.Close() })
	d := drop{inFolder(t), t, stored}
	for i := 0; i < len(files); i += 2 {
		d.put(files[i], files[i+1])
	}
	return d
}

// extract returns the error's code and text, or else the counts, the columns and the notices.
func (d drop) extract(dataset, mappings string) string {
	d.t.Helper()
	c, err := config.Parse("waybill.yaml", fmt.Sprintf(`
sources: {app: {vendor: files, url: %q}}
datasets: {users: {source: app, glob: "*", primary_key_column: id, %s}}
destinations: {hook: {type: webhook_batch, request_template: {uri: "http://127.0.0.1/"}}}
streams: {out: {dataset: users, destination: hook, mappings: {id: id, %s}}}`, d.URL, dataset, mappings), func(string) (string, bool) { return "", false })
	must(d.t, err)
	job := extract.Job{Config: c, Dataset: c.Datasets["users"], Source: d.source(d.t, "*"), Lake: d.lake, Now: time.Now()}
	report, err := job.Run(d.t.Context())
	if err != nil {
		return run.AsError(err).Code + " " + err.Error()
	}
	stage, err := d.lake.Stage(d.t.Context(), "users")
	must(d.t, err)
	defer stage.Close()
	var columns []string
	for _, column := range stage.Dataset().Columns {
		columns = append(columns, column.Name)
	}
	return fmt.Sprintf("read %d, updated %d, %s %s", report.Counts.Processed, report.Counts.Updated, strings.Join(columns, "|"), report.Notices)
}

func (d drop) expect(dataset, mappings string, parts ...string) {
	d.t.Helper()
	got := d.extract(dataset, mappings)
	for _, part := range parts {
		if !strings.Contains(got, part) {
			d.t.Errorf("mappings %s:\n got %s\nwant %s", mappings, got, part)
		}
	}
}

func TestARenamedColumnIsRefusedWhileAMappingReadsIt(t *testing.T) {
	for now, files := range map[string][]string{
		"E-Mail":        {"1.csv", "id,email\n1,a\n", "2.csv", "id,phone,E-Mail\n1,5,a\n"},
		"contact":       {"1.csv", "id,email\n1,a\n", "2.csv", "id,contact,phone\n1,a,5\n"},
		"e_mail":        {"1.csv", "id,email,e_mail\n1,a,a\n", "2.csv", "id\n2\n", "3.csv", "id,e_mail\n1,a\n"},
		"email_address": {"1.jsonl", `{"id":1,"email":"a"}`, "2.jsonl", `{"id":1,"email_address":"a"}`},
	} {
		d := newDrop(t, files...)
		d.expect("", "", "updated 0")
		// The files are unchanged, and the mapping is new.
		d.expect("", "to: email", "unknown_column", fmt.Sprintf("did you mean %q?", now))
		both := fmt.Sprintf(`to: {expr: '$env["email"] ?? $env[%q]'}`, now)
		d.expect("", both, "updated 0")
		d.expect("", both, "read 0")
	}
	d := newDrop(t, "1.csv", "id,email\n1,a\n", "2.csv", "id,phone\n2,5\n")
	d.expect("", "to: email", "unknown_column")
	d.expect("columns: {phone: string}", "to: email", "read 2")
	d.expect("", "to: email, by: phone", "read 2")
}

func TestColumnsThatComeAndGoAreReported(t *testing.T) {
	d := newDrop(t, "1.csv", "id,email,fax\n1,a,5\n")
	d.expect("", "to: email", "[]")
	d.put("2.csv", "id,email,fax,phone\n2,b,5,6\n")
	d.expect("", "to: email", `[2.csv: beside 1.csv, the column "phone" is new]`)
	d.put("3.csv", "id,fax,phone\n3,5,6\n")
	d.expect("", "to: email", `[3.csv: beside 2.csv, the column "email" is gone, and so null in mappings]`)

	d = newDrop(t, "1.csv", "id,email\n1,a\n")
	d.expect("", "", "[]")
	d.put("1.csv", "id,E-Mail\n1,a\n")
	d.expect("", "", `[1.csv: since the last extract, the column "email" seems renamed to "E-Mail"]`)

	// Fields that only some rows have are no drift.
	d = newDrop(t, "1.jsonl", `[{"id":1,"email":"a"},{"id":2}]`, "2.jsonl", `[{"id":3,"phone":5},{"id":4}]`)
	d.expect("", "to: email", "read 4", "[]")
}

func TestCaseAndSpacesMakeNoOtherColumn(t *testing.T) {
	d := newDrop(t, "1.csv", "id,First Name\n1,a\n", "2.csv", "ID, first name\n2,b\n", "3.jsonl", `{"Id":"3","FirstName":"c"}`)
	d.expect("", "to: First Name", "read 3, updated 0, id|First Name []")
	must(t, os.Remove(filepath.Join(d.URL, "1.csv")))
	d.expect("", "to: First Name", "read 2, updated 0, id|First Name []")

	// Two columns of one file stay two.
	d = newDrop(t, "1.csv", "id,t,T\n1,a,b\n", "2.csv", "id,T\n2,b\n", "3.jsonl", `{"id":"2","T":"b"}`)
	d.expect("", "", "id|t|T")
	must(t, os.Remove(filepath.Join(d.URL, "3.jsonl")))
	d.expect("", "", "updated 0, id|t|T")
}
