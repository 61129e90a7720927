//go:build live

package bigquery

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"google.golang.org/api/bigquery/v2"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sourcetest"
)

// TestLive runs the shared suite in a dataset that it makes and drops, in the
// project and location of the one that it is given.
func TestLive(t *testing.T) {
	o := Options{URL: os.Getenv("WAYBILL_LIVE_BIGQUERY"), ServiceAccountJSON: os.Getenv("WAYBILL_LIVE_BIGQUERY_KEY")}
	p, err := o.place()
	if err != nil {
		t.Fatalf("set WAYBILL_LIVE_BIGQUERY to bigquery://PROJECT/DATASET, and WAYBILL_LIVE_BIGQUERY_KEY to the content of a key file: %v", err)
	}
	opened, err := p.connect(t.Context())
	must(t, err)
	defer opened.Close()
	admin, dataset := opened.(*session), "waybill_"+strings.ToLower(rand.Text()[:12])
	_, err = admin.api.Datasets.Insert(p.project, &bigquery.Dataset{Location: admin.location, DatasetReference: &bigquery.DatasetReference{DatasetId: dataset}}).Do()
	must(t, err)
	defer func() { must(t, admin.api.Datasets.Delete(p.project, dataset).DeleteContents(true).Do()) }()
	admin.dataset = dataset
	job := &bigquery.JobReference{ProjectId: p.payer, Location: admin.location, JobId: dataset}
	_, err = admin.run(t.Context(), job, `CREATE TABLE people (id INT64, team STRING, Seen TIMESTAMP, born DATE, score INT64, PRIMARY KEY (team, id) NOT ENFORCED) AS
		SELECT n, IF(n < 3, 'a', 'b'), IF(n < 4, TIMESTAMP(DATETIME(2026, 1, n, 10, 0, 0)), NULL), IF(n < 4, DATE(2026, 1, n), NULL), IF(n < 4, 10 * n, NULL)
		FROM UNNEST([1, 2, 3, 4]) n`, admin.api.Jobs.GetQueryResults(p.payer, job.JobId).Location(job.Location))
	must(t, err)

	url := strings.Replace(o.URL, p.project+"/"+p.dataset, p.project+"/"+dataset, 1)
	open := sourcetest.Open(func(url, table, sql string) (extract.Source, error) {
		return New(Options{URL: url, Table: table, SQL: sql, ServiceAccountJSON: o.ServiceAccountJSON})
	})
	sourcetest.Run(t, sourcetest.Engine{
		Open: open, URL: url, Schema: dataset, Warehouse: true, PlainNames: true,
		Tables: func(ctx context.Context, url string) ([]string, error) {
			return Tables(ctx, Options{URL: url, ServiceAccountJSON: o.ServiceAccountJSON})
		},
		Endless: "SELECT n FROM UNNEST(GENERATE_ARRAY(1, 1000000)) n",
		Throws:  "SELECT CAST(team AS INT64) AS n FROM people",
		Writes:  []string{"DELETE FROM people WHERE true", "DROP TABLE people", "CREATE TABLE more AS SELECT 1 AS a"},
	})
	t.Run("values", func(t *testing.T) {
		for expression, want := range map[string]string{
			"BIGNUMERIC '12345678901234567890123456789.00000000000000000000000000000000000001'": "12345678901234567890123456789.00000000000000000000000000000000000001",
			"CAST('NaN' AS FLOAT64)":                       `"NaN"`,
			`b'\x00\xff'`:                                  `"AP8="`,
			"TIME '23:59:50.12'":                           `"23:59:50.12"`,
			"DATETIME '2026-01-31 10:00:00.000001'":        `"2026-01-31T10:00:00.000001"`,
			"TIMESTAMP '9999-12-31 23:59:59.999999+00'":    `"9999-12-31T23:59:59.999999Z"`,
			`JSON '{"b":1,"a":null}'`:                      `{"a":null,"b":1}`,
			"RANGE<TIMESTAMP> '[2026-01-31, UNBOUNDED)'":   `"[2026-01-31T00:00:00Z,)"`,
			"[STRUCT(TIMESTAMP_MICROS(1) AS z, [1] AS a)]": `[{"a":[1],"z":"1970-01-01T00:00:00.000001Z"}]`,
		} {
			sink, _, err := open.Try(t, url, "", "SELECT "+expression+" AS v", nil)
			if got := strings.Join(sink.Rows, " "); got != want || err != nil {
				t.Errorf("%s: got %s, %q, %v; want %s", expression, got, sink.Failures, err, want)
			}
		}
	})
}
