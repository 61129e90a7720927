package mysql

import (
	"fmt"
	"strings"

	"github.com/waybill/waybill/extract/internal/checksum"
	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// Checksums joins a row's values with CONCAT, which is null if any part or the
// whole is longer than max_allowed_packet. Such a row's hash is unknown.
func (s *session) Checksums(columns, key []column) sqlsource.Checksums[sqlsource.Encoder] {
	var values, parts []string
	for _, c := range columns {
		values = append(values, framed(c))
	}
	for _, c := range key {
		parts = append(parts, keyText(c))
	}
	digest := "SHA2(CONCAT(" + strings.Join(values, ", ") + "), 256)"
	return sqlsource.Checksums[sqlsource.Encoder]{
		Hash:  fmt.Sprintf("CAST(IFNULL(CONV(LEFT(%s, 16), 16, 10), '%d') AS UNSIGNED)", digest, checksum.Unknown),
		Place: fmt.Sprintf("CAST(CONV(LEFT(SHA2(CONCAT_WS('%s', %s), 256), 6), 16, 10) AS UNSIGNED)", checksum.KeySeparator, strings.Join(parts, ", ")),
		Among: among, Integer: typeNamed("BIGINT"), Sum: typeNamed("DECIMAL"),
	}
}

// framed returns arguments of CONCAT from which the value could be read back.
func framed(c column) string {
	name := dialect.Quote(c.Name)
	switch kind := strings.TrimPrefix(c.Declared, "UNSIGNED "); {
	case kind == "FLOAT" || kind == "DOUBLE":
		// As they are, they print rounded; and zero may print without its sign.
		return fmt.Sprintf("IFNULL(CONCAT(%[1]s * 1e0, ATAN2(%[1]s, -1) < 0), 'n'), ','", name)
	case kind == "BIT":
		return fmt.Sprintf("IFNULL(CONCAT(%s + 0), 'n'), ','", name)
	case isBinary(kind):
		return fmt.Sprintf("IF(%[1]s IS NULL, 'n', SHA2(CAST(%[1]s AS BINARY), 256)), ','", name)
	case c.Kind == schemas.String || c.Kind == schemas.JSON:
		return fmt.Sprintf("IFNULL(CHAR_LENGTH(%[1]s), 'n'), ':', IF(%[1]s IS NULL, '', CONVERT(%[1]s USING utf8mb4))", name)
	default:
		return fmt.Sprintf("IFNULL(CONCAT(%s), 'n'), ','", name)
	}
}

// keyText spells a value as a record's ID does.
func keyText(c column) string {
	name := dialect.Quote(c.Name)
	moment := "TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM DATE_FORMAT(" + name + ", '%Y-%m-%dT%H:%i:%s.%f')))"
	switch {
	case c.Kind == schemas.Integer:
		name += " + 0" // for BIT and ZEROFILL
	case c.Declared == "DATETIME":
		name = moment
	case c.Declared == "TIMESTAMP":
		name = "CONCAT(" + moment + ", 'Z')"
	case isBinary(c.Declared):
		name = "REPLACE(TO_BASE64(" + name + "), CHAR(10 USING ascii), '')"
	}
	return "CONVERT(" + name + " USING utf8mb4)"
}

// among spells the set with a character for each bucket, so that the number is worked out once.
func among(number string, set checksum.Set) string {
	flags := make([]byte, 8*len(set))
	for i := range flags {
		if flags[i] = '0'; set.Has(i) {
			flags[i] = '1'
		}
	}
	return fmt.Sprintf("ASCII(SUBSTRING(_binary'%s', %s + 1, 1)) = %d", flags, number, '1')
}
