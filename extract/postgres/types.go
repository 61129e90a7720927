package postgres

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// encoder appends a value, as the server sent it, as canonical JSON.
type encoder func(dst, value []byte) ([]byte, error)

// codec is how one type is read. Values inside arrays, ranges and composites
// always come as text.
type codec struct {
	kind   schemas.Type
	text   encoder
	binary encoder // nil where text costs no more
}

const moneyOID = 790

var builtin = map[uint32]codec{
	pgtype.BoolOID:        {schemas.Boolean, textBool, binaryBool},
	pgtype.Int2OID:        {schemas.Integer, textNumber, nil},
	pgtype.Int4OID:        {schemas.Integer, textNumber, nil},
	pgtype.Int8OID:        {schemas.Integer, textNumber, nil},
	pgtype.OIDOID:         {schemas.Integer, textNumber, nil},
	pgtype.NumericOID:     {schemas.Number, textNumber, nil},
	pgtype.Float4OID:      {schemas.Number, textFloat(32), binaryFloat32},
	pgtype.Float8OID:      {schemas.Number, textFloat(64), binaryFloat64},
	pgtype.TextOID:        {schemas.String, textString, nil},
	pgtype.VarcharOID:     {schemas.String, textString, nil},
	pgtype.BPCharOID:      {schemas.String, textPadded, nil},
	pgtype.UUIDOID:        {schemas.String, textString, binaryUUID},
	pgtype.ByteaOID:       {schemas.String, textBytes, binaryBytes},
	pgtype.JSONOID:        {schemas.JSON, schemas.AppendJSON, nil},
	pgtype.JSONBOID:       {schemas.JSON, schemas.AppendJSON, nil},
	pgtype.DateOID:        {schemas.Date, textDate, binaryDate},
	pgtype.TimestampOID:   {schemas.Timestamp, textTimestamp(false), binaryTimestamp(false)},
	pgtype.TimestamptzOID: {schemas.Timestamp, textTimestamp(true), binaryTimestamp(true)},
	pgtype.RecordOID:      {schemas.JSON, textRecord, nil},
}

// cursors lists the types, beside integers, by which the server can leave out
// rows.
var cursors = map[uint32]sqlsource.Since{
	pgtype.NumericOID:     sqlsource.SinceNumber,
	pgtype.DateOID:        sqlsource.SinceTime("'%s'::date", time.DateOnly),
	pgtype.TimestampOID:   sqlsource.SinceTime("'%s'::timestamp", sqlsource.Microseconds),
	pgtype.TimestamptzOID: sqlsource.SinceTime("'%s+00'::timestamptz", sqlsource.Microseconds),
}

// reader reads a column that has the type oid.
type reader struct {
	codec
	oid uint32
}

func typeOf(oid uint32, c codec) sqlsource.Type[reader] {
	t := sqlsource.Type[reader]{Kind: c.kind, Codec: reader{c, oid}, Since: cursors[oid], Declared: strconv.FormatUint(uint64(oid), 10)}
	if c.kind == schemas.Integer && oid != pgtype.OIDOID { // An oid takes a bound below zero for a high one.
		t.Since = sqlsource.SinceNumber
	}
	return t
}

func (s *session) codec(ctx context.Context, oid uint32) (codec, error) {
	if c, ok := builtin[oid]; ok {
		return c, nil
	}
	if oid == moneyOID {
		return codec{kind: schemas.Number, text: textMoney(s.moneyScale)}, nil
	}
	if c, ok := s.codecs[oid]; ok {
		return c, nil
	}
	// A catalog in which a type contains itself would overflow the stack, which ends the process.
	if s.depth == schemas.MaxDepth {
		return codec{}, fmt.Errorf("a column's type is nested more than %d levels deep; cast it to text in sql", schemas.MaxDepth)
	}
	s.depth++
	c, err := s.lookUp(ctx, oid)
	s.depth--
	s.codecs[oid] = c
	return c, err
}

// typeQuery tells what a type is made of: a domain's base, an array's element
// or a range's bound. Going through JSON finds rngmultitypid only on the
// servers that have it.
const typeQuery = `
	SELECT t.typtype, t.typrelid, t.typname,
	       coalesce(nullif(t.typbasetype, 0), e.oid, r.rngsubtype, 0), e.typdelim
	FROM pg_type t
	LEFT JOIN pg_type e ON e.oid = t.typelem AND t.typoutput = 'array_out'::regproc
	LEFT JOIN pg_range r ON t.oid = r.rngtypid OR t.oid::text = to_jsonb(r) ->> 'rngmultitypid'
	WHERE t.oid = $1`

func (s *session) lookUp(ctx context.Context, oid uint32) (codec, error) {
	rows, err := s.query(ctx, typeQuery, strconv.FormatUint(uint64(oid), 10))
	if err != nil {
		return codec{}, err
	}
	if len(rows) == 0 {
		return codec{}, fmt.Errorf("type %d is not in the catalog", oid)
	}
	row := rows[0]
	s.catalog = append(s.catalog, row)
	class, relation, name, delimiter := string(row[0]), string(row[1]), string(row[2]), row[4]
	var inner codec
	if innerOID := uint32(integer(row[3])); innerOID != 0 {
		if inner, err = s.codec(ctx, innerOID); err != nil {
			return codec{}, err
		}
	}
	switch {
	case class == "d":
		return inner, nil
	case class == "c":
		return s.composite(ctx, relation)
	case len(delimiter) == 1:
		return codec{kind: schemas.JSON, text: textArray(inner.text, delimiter[0])}, nil
	case inner.kind == schemas.Timestamp:
		return codec{kind: schemas.String, text: textTimeRange(inner.text)}, nil
	case class == "b" && name == "hstore":
		return codec{kind: schemas.JSON, text: textHstore}, nil
	default:
		return codec{kind: schemas.String, text: textString}, nil
	}
}

func (s *session) composite(ctx context.Context, relation string) (codec, error) {
	rows, err := s.query(ctx, `
		SELECT attname, atttypid FROM pg_attribute
		WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, relation)
	if err != nil {
		return codec{}, err
	}
	s.catalog = append(s.catalog, rows...)
	fields := make([]field, len(rows))
	for i, row := range rows {
		c, err := s.codec(ctx, uint32(integer(row[1])))
		if err != nil {
			return codec{}, err
		}
		fields[i] = field{name: string(row[0]), position: i, encode: c.text}
	}
	return codec{kind: schemas.JSON, text: textComposite(fields)}, nil
}
