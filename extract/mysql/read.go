package mysql

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

type (
	column     = sqlsource.Column[sqlsource.Encoder]
	columnType = sqlsource.Type[sqlsource.Encoder]
	plan       = sqlsource.Plan[sqlsource.Encoder]
)

func (s *session) Plan(ctx context.Context, relation sqlsource.Relation) (p plan, err error) {
	if !relation.IsTable() {
		p.Columns, err = sqlsource.Probe(ctx, s.conn, relation.From, s.typeOf)
		return p, err
	}
	if s.json, err = s.jsonColumns(ctx, relation.Table); err != nil {
		return p, err
	}
	if p.Columns, err = sqlsource.Probe(ctx, s.conn, relation.From, s.typeOf); err != nil {
		return p, err
	}
	invisible, err := s.invisibleColumns(ctx, relation)
	p.Columns = append(p.Columns, invisible...)
	return p, err
}

// invisibleColumns returns those that * leaves out, such as a generated key.
func (s *session) invisibleColumns(ctx context.Context, relation sqlsource.Relation) ([]column, error) {
	rows, err := sqlsource.Strings(ctx, s.conn, `
		SELECT column_name FROM information_schema.columns
		WHERE table_schema = ? AND table_name = ? AND extra LIKE '%INVISIBLE%' AND privileges LIKE '%select%'
		ORDER BY ordinal_position`, relation.Table.Schema, relation.Table.Name)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	quoted := make([]string, len(rows))
	for i, row := range rows {
		quoted[i] = dialect.Quote(row[0])
	}
	columns, err := sqlsource.Probe(ctx, s.conn, "(SELECT "+strings.Join(quoted, ", ")+" FROM "+relation.From+" LIMIT 0) AS waybill", s.typeOf)
	for i := range columns {
		columns[i].Hidden = true
	}
	return columns, err
}

func (s *session) typeOf(column *sql.ColumnType) columnType {
	name := column.DatabaseTypeName()
	if slices.Contains(s.json, column.Name()) {
		name = "JSON"
	}
	t := typeNamed(name)
	t.Declared = name
	return t
}

func (s *session) Copy(ctx context.Context, statement string, _ []column, sink extract.Sink) error {
	// A prepared statement gets its rows in binary, where a FLOAT has every digit.
	prepared, err := s.conn.PrepareContext(ctx, statement)
	if err != nil {
		return err
	}
	defer prepared.Close()
	rows, err := prepared.QueryContext(ctx) //nolint:rowserrcheck // Copy checks it.
	if err != nil {
		return err
	}
	defer rows.Close()
	// Types are taken again, since a view's may differ once it really runs.
	columns, err := sqlsource.Columns(rows, s.typeOf)
	if err == nil {
		err = sqlsource.Copy(rows, columns, sink)
	}
	if err != nil {
		_ = s.socket.Close() // or closing the rows would read them to their end
	}
	return err
}

var jsonCheck = regexp.MustCompile("(?m)^  [`\"](.+)[`\"] longtext .* CHECK \\(json_valid\\([`\"].+[`\"]\\)\\)")

// jsonColumns finds MariaDB's JSON columns, which are text with a check. Its
// catalog hides checks from a user who may only SELECT; SHOW CREATE does not.
func (s *session) jsonColumns(ctx context.Context, table sqlsource.Table) ([]string, error) {
	if !s.mariaDB {
		return nil, nil
	}
	rows, err := sqlsource.Strings(ctx, s.conn, "SHOW CREATE TABLE "+dialect.Quote(table.Schema, table.Name))
	// Denied for a view without SHOW VIEW; a view has no checks.
	if denied, ok := errors.AsType[*mysql.MySQLError](err); ok && denied.Number == 1142 {
		return nil, nil
	}
	var columns []string
	for _, row := range rows {
		for _, match := range jsonCheck.FindAllStringSubmatch(row[1], -1) {
			columns = append(columns, strings.ReplaceAll(match[1], "``", "`"))
		}
	}
	return columns, err
}
