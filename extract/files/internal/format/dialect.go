package format

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/waybill/waybill/internal/transform/setting"
)

// escape says where a backslash changes the meaning of what follows it.
type escape int

const (
	noEscape       escape = iota
	escapeAnywhere        // as MySQL, PostgreSQL's text format and Hive write
	escapeInQuotes        // as Spark and R write
)

// dialect is how the cells of delimited text are written.
type dialect struct {
	separator byte // zero is found from the first rows
	quote     byte // zero is none
	escape    escape
	nulls     []string
	// What the dataset leaves unsaid is watched for signs that the default is wrong.
	quoteUnsaid, nullsUnsaid bool
}

func isSeparator(c byte) bool {
	return c != 0 && c < utf8.RuneSelf && c != '"' && c != '\r' && c != '\n'
}

func newDialect(o Options) (dialect, error) {
	d := dialect{nulls: o.NullValues, quoteUnsaid: o.Quote == "", nullsUnsaid: o.NullValues == nil && o.Escape == ""}
	switch o.Quote {
	case "", "double", `"`:
		d.quote = '"'
	case "single", "'":
		d.quote = '\''
	case "none":
	default:
		return d, fmt.Errorf("quote is %q; write double, single or none", o.Quote)
	}
	switch o.Escape {
	case "", "none":
	case "backslash", `\`:
		d.escape = escapeAnywhere
	case "backslash_in_quotes":
		d.escape = escapeInQuotes
	default:
		return d, fmt.Errorf("escape is %q; write none, backslash or backslash_in_quotes", o.Escape)
	}
	separator := o.Separator
	if named, ok := map[string]string{"tab": "\t", "space": " "}[strings.ToLower(separator)]; ok {
		separator = named
	} else if unescaped, err := strconv.Unquote(`"` + separator + `"`); err == nil {
		separator = unescaped // \t, or Hive's \001
	}
	switch {
	case separator == "":
	case len(separator) != 1, !isSeparator(separator[0]):
		return d, fmt.Errorf(`separator is %q; write one ASCII character such as ";", or tab`, o.Separator)
	case separator[0] == d.quote, separator[0] == '\\' && d.escape != noEscape:
		return d, errors.New("separator is also the character of quote or escape; change one of them")
	default:
		d.separator = separator[0]
	}
	return d, nil
}

// isNull reports whether a cell, as it is written, is one of the null_values.
func (d *dialect) isNull(cell []byte) bool {
	cell = bytes.TrimSpace(cell)
	return slices.ContainsFunc(d.nulls, func(marker string) bool { return marker == string(cell) })
}

const escapeAdvice = "set escape: backslash, or for Spark and R escape: backslash_in_quotes"

// misquoted explains a row whose quotes do not pair up. Text is the row, and
// perhaps more.
func (d *dialect) misquoted(problem string, text []byte, isFirstLine bool) error {
	q := string(d.quote)
	switch {
	case d.escape == noEscape && bytes.Contains(text, []byte(`\`+q)):
		return setting.Advice{Key: "escape", Value: "backslash"}.Errorf(`%s; if \%s stands for a quote, %s`, problem, q, escapeAdvice)
	case isFirstLine && d.separator != ' ' && bytes.Contains(text, []byte(q+" "+q)):
		return setting.Advice{Key: "separator", Value: "space"}.Errorf("%s; if spaces divide the cells, set separator: space", problem)
	}
	return setting.Advice{Key: "quote", Value: "none"}.Errorf(
		"%s; close the quote, and write one inside a cell as %s; or, if quotes are plain text in this file, set quote: none", problem, q+q)
}

// miscounted explains a row with too few or too many cells.
func (d *dialect) miscounted(row []byte, cells, wanted int) error {
	problem, separator := fmt.Sprintf("the line has %d cells and the header %d", cells, wanted), string(d.separator)
	row = bytes.TrimRight(row, "\r\n")
	switch {
	case d.escape != escapeAnywhere && (bytes.Contains(row, []byte(`\`+separator)) || bytes.HasSuffix(row, []byte(`\`))),
		d.escape == noEscape && bytes.Contains(row, []byte(`\"`)):
		return setting.Advice{Key: "escape", Value: "backslash"}.Errorf("%s; if a backslash makes the next character text, set escape: backslash", problem)
	case d.quoteUnsaid && cells > wanted && bytes.Contains(row, []byte(separator+"'")) && bytes.Count(row, []byte("'")) > 1:
		return setting.Advice{Key: "quote", Value: "single"}.Errorf("%s; if cells stand between single quotes, set quote: single", problem)
	case d.quoteUnsaid && cells < wanted && bytes.IndexByte(row, '"') >= 0:
		return setting.Errorf("quote", "%s; give every column a cell, or, if quotes are plain text in this file, set quote: none", problem)
	}
	return fmt.Errorf("%s; put quotes round any cell with %q in it, and give every column a cell", problem, d.separator)
}
