package clickhouse

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/waybill/waybill/extract/internal/checksum"
	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// Checksums hashes the text of a tuple, in which strings are quoted and null is not.
func (s *session) Checksums(columns, key []column) sqlsource.Checksums[*columnType] {
	integer := sqlsource.Type[*columnType]{Kind: schemas.Integer, Codec: parseType("UInt64")}
	var values, parts []string
	for _, c := range columns {
		if c.Codec.printed {
			values, integer.Codec.hashesPrinted = append(values, c.Select), true
		} else {
			values = append(values, c.Codec.zoneless(c.Select, 0))
		}
	}
	for _, c := range key {
		parts = append(parts, c.Codec.keyText(c.Select))
	}
	text := "concat('', " + strings.Join(parts, ", '"+checksum.KeySeparator+"', ") + ")"
	return sqlsource.Checksums[*columnType]{
		Hash:  "sipHash64(toString(tuple(" + strings.Join(values, ", ") + ")))",
		Place: "reinterpretAsUInt32(reverse(substring(SHA256(ifNull(" + text + ", '')), 1, 3)))",
		Among: among, Integer: integer, Sum: integer,
	}
}

func (t *columnType) hasTime() bool {
	return t.kind == schemas.Timestamp || slices.ContainsFunc(t.parts, (*columnType).hasTime)
}

// zoneless returns a value with each time in it as a count. In its zone, the two
// hours at the end of summer time print alike.
func (t *columnType) zoneless(value string, depth int) string {
	each := func(part *columnType, array string) string {
		element := "waybill_" + strconv.Itoa(depth)
		return fmt.Sprintf("arrayMap(%s -> %s, %s)", element, part.zoneless(element, depth+1), array)
	}
	switch {
	case !t.hasTime():
		return value
	case t.name == "DateTime":
		return "toUInt32(" + value + ")"
	case t.name == "DateTime64":
		return "reinterpretAsInt64(" + value + ")"
	case t.name == "Array":
		return each(t.parts[0], value)
	case t.name == "Map":
		return "tuple(" + each(t.parts[0], "mapKeys("+value+")") + ", " + each(t.parts[len(t.parts)-1], "mapValues("+value+")") + ")"
	}
	fields := make([]string, len(t.parts))
	for i, part := range t.parts {
		fields[i] = part.zoneless(fmt.Sprintf("tupleElement(%s, %d)", value, i+1), depth)
	}
	return "tuple(" + strings.Join(fields, ", ") + ")"
}

// keyText spells a value as a record's ID does.
func (t *columnType) keyText(value string) string {
	if t.kind != schemas.Timestamp {
		return "toString(" + value + ")"
	}
	text := "replaceOne(toString(" + value + ", 'UTC'), ' ', 'T')"
	if t.precision > 0 {
		text = "replaceRegexpOne(" + text + ", '[.]?0*$', '')"
	}
	return "concat(" + text + ", 'Z')"
}

// among has the server unpack the set, since a list of its members may pass max_query_size.
func among(number string, set checksum.Set) string {
	var words []string
	for chunk := range slices.Chunk(set, 8) {
		var word [8]byte
		copy(word[:], chunk)
		words = append(words, strconv.FormatUint(binary.LittleEndian.Uint64(word[:]), 10))
	}
	return fmt.Sprintf(`toUInt64(%s) IN (SELECT toUInt64((nth - 1) * 64 + bit) FROM (
		SELECT word, nth, arrayJoin(range(64)) AS bit FROM (SELECT [%s] AS words) ARRAY JOIN words AS word, arrayEnumerate(words) AS nth
	) WHERE bitAnd(bitShiftRight(toUInt64(word), bit), 1) = 1)`, number, strings.Join(words, ","))
}
