package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill/waybill/extract/internal/checksum"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

// Checksums hashes a row's text, which tells null from empty and 1.0 from 1.00.
// The hashes that the types have of their own do not, and some have none.
func (s *session) Checksums(columns, key []column) sqlsource.Checksums[reader] {
	const mostColumns = 48 // A function takes up to 100 arguments.
	var texts, parts []string
	for some := range slices.Chunk(columns, mostColumns) {
		var values []string
		for _, c := range some {
			values = append(values, framed(c))
		}
		texts = append(texts, "concat_ws(',', "+strings.Join(values, ", ")+")")
	}
	for _, c := range key {
		parts = append(parts, keyText(c))
	}
	encoding := "UTF8"
	if s.conn.ParameterStatus("server_encoding") == "SQL_ASCII" {
		encoding = "SQL_ASCII" // or a key that is not UTF-8 would end the result
	}
	digest := fmt.Sprintf("sha256(convert_to(concat_ws('%s', %s), '%s'))", checksum.KeySeparator, strings.Join(parts, ", "), encoding)
	return sqlsource.Checksums[reader]{
		Hash:  "hashtextextended(" + strings.Join(texts, " || ',' || ") + ` COLLATE "C", 0)`,
		Place: "('x' || encode(substr(" + digest + ", 1, 3), 'hex'))::bit(24)::int8",
		Among: func(number string, set checksum.Set) string {
			return fmt.Sprintf("get_bit(decode('%x', 'hex'), %s::int4) = 1", set, number)
		},
		Integer: typeOf(pgtype.Int8OID, builtin[pgtype.Int8OID]),
		Sum:     typeOf(pgtype.NumericOID, builtin[pgtype.NumericOID]),
		Shape:   fmt.Sprintf("%d %q", s.moneyScale, s.catalog),
	}
}

// framed returns arguments of concat_ws, which skips nulls, from which the value
// could be read back. ROW would do for every type, but quoting is slow.
func framed(c column) string {
	switch name := dialect.Quote(c.Name); c.Codec.oid {
	case pgtype.TextOID, pgtype.VarcharOID:
		return fmt.Sprintf(`coalesce(octet_length(%[1]s), -1), %[1]s COLLATE "C"`, name)
	case pgtype.BoolOID, pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.Float4OID, pgtype.Float8OID,
		pgtype.UUIDOID, pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID: // never empty, and with no comma
		return fmt.Sprintf("CASE WHEN %[1]s IS NULL THEN '' END, %[1]s", name)
	default:
		return "ROW(" + name + ")"
	}
}

// keyText spells a value as a record's ID does.
func keyText(c column) string {
	switch name := dialect.Quote(c.Name); c.Codec.oid {
	case pgtype.BoolOID, pgtype.BPCharOID:
		return name + "::text"
	case pgtype.TimestampOID:
		return "replace(" + name + "::text, ' ', 'T')"
	case pgtype.TimestamptzOID:
		return "replace((" + name + " AT TIME ZONE 'UTC')::text, ' ', 'T') || 'Z'"
	case pgtype.ByteaOID:
		return "replace(encode(" + name + ", 'base64'), chr(10), '')"
	default:
		return name
	}
}
