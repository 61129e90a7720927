package snowflake

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

type session struct {
	conn   connection
	client *http.Client
	// keyed holds the tables, unlike views, that may have a primary key.
	keyed map[sqlsource.Table]bool
}

// Clock is in the session's zone, whose wall clock a TIMESTAMP_NTZ gets by default.
func (s *session) Clock(ctx context.Context) (now time.Time, err error) {
	err = s.each(ctx, "SELECT CURRENT_TIMESTAMP() AS now", func(row map[string]driver.Value) {
		now, _ = row["NOW"].(time.Time)
	})
	return now, err
}

func (s *session) Tables(ctx context.Context, _ string) (tables []sqlsource.Table, err error) {
	s.keyed = map[sqlsource.Table]bool{}
	err = s.each(ctx, `SELECT table_schema, table_name, table_type, CURRENT_SCHEMA() AS here
		FROM information_schema.tables WHERE UPPER(table_schema) <> 'INFORMATION_SCHEMA'`,
		func(row map[string]driver.Value) {
			table := sqlsource.Table{Schema: fmt.Sprint(row["TABLE_SCHEMA"]), Name: fmt.Sprint(row["TABLE_NAME"])}
			table.Visible = table.Schema == cmp.Or[driver.Value](row["HERE"], "PUBLIC")
			tables, s.keyed[table] = append(tables, table), row["TABLE_TYPE"] == "BASE TABLE"
		})
	return tables, err
}

func (s *session) Key(ctx context.Context, table sqlsource.Table) (key []string, err error) {
	if !s.keyed[table] {
		return nil, nil
	}
	byPlace := map[int]string{}
	err = s.each(ctx, "SHOW PRIMARY KEYS IN TABLE "+dialect.Quote(table.Schema, table.Name), func(row map[string]driver.Value) {
		place, _ := strconv.Atoi(fmt.Sprint(row["key_sequence"]))
		byPlace[place] = fmt.Sprint(row["column_name"])
	})
	for _, place := range slices.Sorted(maps.Keys(byPlace)) {
		key = append(key, byPlace[place])
	}
	return key, err
}

// Plan sets From so that a user's query is only ever sent as a subquery.
// Snowflake has no read-only session, and the driver itself carries out a PUT
// or a GET, on this machine's files.
func (s *session) Plan(ctx context.Context, relation sqlsource.Relation) (sqlsource.Plan[codec], error) {
	plan := sqlsource.Plan[codec]{From: relation.From}
	r, err := s.query(ctx, "SELECT * FROM "+relation.From+" LIMIT 0")
	if err != nil {
		return plan, err
	}
	defer r.close()
	for i, name := range r.Columns() {
		plan.Columns = append(plan.Columns, columnOf(name, r, i))
	}
	return plan, nil
}

var errChanged = errors.New("the columns changed as the read began; run the extract again")

func (s *session) Copy(ctx context.Context, statement string, columns []sqlsource.Column[codec], sink extract.Sink) error {
	r, err := s.query(ctx, statement)
	if err != nil {
		return err
	}
	defer r.close()
	names := r.Columns()
	if len(names) != len(columns) {
		return errChanged
	}
	for i, column := range columns {
		if column.Name != names[i] || column.Select == "" && column.Codec.name != r.ColumnTypeDatabaseTypeName(i) {
			return errChanged
		}
	}
	row, err := sqlsource.Begin(sink, columns)
	if err != nil {
		return err
	}
	return r.each(func(values []driver.Value) error {
		for i, value := range values {
			appended, err := columns[i].Codec.append(row.Buffer(), value)
			row.Set(i, appended, err)
		}
		return row.Send()
	})
}

// each gives the rows of a small query, by the names of their columns.
func (s *session) each(ctx context.Context, statement string, use func(map[string]driver.Value)) error {
	r, err := s.query(ctx, statement)
	if err != nil {
		return err
	}
	defer r.close()
	names, row := r.Columns(), map[string]driver.Value{}
	return r.each(func(values []driver.Value) error {
		for i, name := range names {
			row[name] = values[i]
		}
		use(row)
		return nil
	})
}

func (s *session) Close() {
	_ = s.conn.Close() // It ends the session, and any query of it.
	s.client.CloseIdleConnections()
}
