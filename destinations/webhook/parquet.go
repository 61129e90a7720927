package webhook

import (
	"bytes"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/schemas"
)

// parquetType is a way to store a column. convert reports false for a cell
// that the type cannot hold exactly.
type parquetType struct {
	node    parquet.Node
	convert func(cell []byte) (parquet.Value, bool)
}

func appendParquet(dst []byte, records []destinations.Record, known []schemas.Column) ([]byte, error) {
	columns, err := tabulate(records, known)
	if err != nil {
		return dst, err
	}
	group := parquet.Group{"_id": parquet.String(), "_version": parquet.Int(64), "_is_deleted": parquet.Leaf(parquet.BooleanType)}
	values := map[string][]parquet.Value{}
	for _, record := range records {
		values["_id"] = append(values["_id"], parquet.ByteArrayValue([]byte(record.ID)))
		values["_version"] = append(values["_version"], parquet.Int64Value(record.Version))
		values["_is_deleted"] = append(values["_is_deleted"], parquet.BooleanValue(record.IsDeleted))
	}
	for _, c := range columns {
		group[c.Name], values[c.Name] = c.toParquet()
	}
	schema := parquet.NewSchema("record", group)
	file := bytes.NewBuffer(dst)
	writer := parquet.NewWriter(file, schema, parquet.Compression(&parquet.Snappy))
	for i, field := range schema.Fields() {
		cells := values[field.Name()]
		for row, value := range cells {
			definition := 0
			if field.Optional() && !value.IsNull() {
				definition = 1
			}
			cells[row] = value.Level(0, definition, i)
		}
		if _, err := writer.ColumnWriters()[i].WriteRowValues(cells); err != nil {
			return dst, err
		}
	}
	err = writer.Close()
	return file.Bytes(), err
}

// toParquet stores the column as the first of its types that holds every cell.
func (c column) toParquet() (parquet.Node, []parquet.Value) {
	values := make([]parquet.Value, len(c.cells))
	fits := func(t parquetType) bool {
		for row, cell := range c.cells {
			if cell != nil {
				var ok bool
				if values[row], ok = t.convert(cell); !ok {
					return false
				}
			}
		}
		return true
	}
	for _, t := range c.parquetTypes() {
		if fits(t) {
			return parquet.Optional(t.node), values
		}
	}
	fits(textType)
	return parquet.Optional(textType.node), values
}

func (c column) parquetTypes() []parquetType {
	switch c.Type {
	case schemas.String:
		return nil
	case schemas.Integer:
		return []parquetType{integerType, c.decimalType()}
	case schemas.Number:
		return []parquetType{doubleType, c.decimalType()}
	case schemas.Boolean:
		return []parquetType{booleanType}
	case schemas.Date:
		return []parquetType{dateType}
	case schemas.Timestamp:
		return []parquetType{
			timestampType(true, parquet.Microsecond), timestampType(false, parquet.Microsecond),
			timestampType(true, parquet.Nanosecond), timestampType(false, parquet.Nanosecond),
		}
	case schemas.JSON:
		return []parquetType{jsonColumnType}
	default:
		return []parquetType{stringType, booleanType, integerType, doubleType, c.decimalType(), jsonColumnType}
	}
}

var (
	textType = parquetType{parquet.String(), func(cell []byte) (parquet.Value, bool) {
		return parquet.ByteArrayValue(schemas.Text(cell)), true
	}}
	stringType = parquetType{parquet.String(), func(cell []byte) (parquet.Value, bool) {
		return parquet.ByteArrayValue(schemas.Text(cell)), cell[0] == '"'
	}}
	jsonColumnType = parquetType{parquet.JSON(), func(cell []byte) (parquet.Value, bool) {
		return parquet.ByteArrayValue(cell), true
	}}
	booleanType = parquetType{parquet.Leaf(parquet.BooleanType), func(cell []byte) (parquet.Value, bool) {
		return parquet.BooleanValue(cell[0] == 't'), cell[0] == 't' || cell[0] == 'f'
	}}
	integerType = parquetType{parquet.Int(64), func(cell []byte) (parquet.Value, bool) {
		n, err := strconv.ParseInt(string(cell), 10, 64)
		return parquet.Int64Value(n), err == nil
	}}
	dateType = parquetType{parquet.Date(), func(cell []byte) (parquet.Value, bool) {
		day, err := time.Parse(`"`+time.DateOnly+`"`, string(cell))
		return parquet.Int32Value(int32(day.Unix() / (24 * 60 * 60))), err == nil
	}}
	// A double holds a number if its shortest spelling has the same digits.
	doubleType = parquetType{parquet.Leaf(parquet.DoubleType), func(cell []byte) (parquet.Value, bool) {
		f, err := strconv.ParseFloat(string(schemas.Text(cell)), 64)
		var scratch [32]byte
		same := bytes.Equal(schemas.AppendFloat(scratch[:0], f, 64), cell) ||
			(cell[0] != '"' && significand(string(cell)) == significand(strconv.FormatFloat(f, 'e', -1, 64)))
		return parquet.DoubleValue(f), err == nil && same
	}}
)

// significand returns a number's digits, without the zeros around them.
func significand(number string) string {
	digits, _, _ := strings.Cut(strings.ToLower(number), "e")
	return strings.Trim(strings.Replace(digits, ".", "", 1), "-0")
}

// maxPrecision is the most digits of a DECIMAL that common readers take.
const maxPrecision = 38

// decimalType has the scale of the cell with the longest fraction.
func (c column) decimalType() parquetType {
	scale := 0
	for _, cell := range c.cells {
		_, fraction, _ := bytes.Cut(cell, []byte("."))
		scale = max(scale, min(len(fraction), maxPrecision))
	}
	return parquetType{parquet.Decimal(scale, maxPrecision, parquet.FixedLenByteArrayType(16)), func(cell []byte) (parquet.Value, bool) {
		whole, fraction, _ := strings.Cut(string(cell), ".")
		if len(fraction) > scale || len(strings.TrimLeft(whole, "-0"))+scale > maxPrecision {
			return parquet.Value{}, false
		}
		unscaled, ok := new(big.Int).SetString(whole+fraction+strings.Repeat("0", scale-len(fraction)), 10)
		if !ok {
			return parquet.Value{}, false
		}
		if unscaled.Sign() < 0 { // Two's complement.
			unscaled.Add(unscaled, new(big.Int).Lsh(big.NewInt(1), 128))
		}
		return parquet.FixedLenByteArrayValue(unscaled.FillBytes(make([]byte, 16))), true
	}}
}

func timestampType(hasZone bool, unit parquet.TimeUnit) parquetType {
	layout := `"2006-01-02T15:04:05.999999999"`
	if hasZone {
		layout = `"` + time.RFC3339Nano + `"`
	}
	return parquetType{parquet.TimestampAdjusted(unit, hasZone), func(cell []byte) (parquet.Value, bool) {
		t, err := time.Parse(layout, string(cell))
		if unit == parquet.Microsecond {
			return parquet.Int64Value(t.UnixMicro()), err == nil && t.Nanosecond()%1000 == 0
		}
		return parquet.Int64Value(t.UnixNano()), err == nil && time.Unix(0, t.UnixNano()).Equal(t)
	}}
}
