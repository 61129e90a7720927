package postgres

import (
	"bytes"
	"slices"
	"strings"

	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// The encoders made here keep buffers between values. No type contains
// itself, so none is entered while it runs.

// unquote appends the content of the quoted item that starts text, and returns
// the rest. Arrays escape with a backslash; composites also double a quote.
func unquote(dst, text []byte) (content, rest []byte) {
	for at := 1; at < len(text); at++ {
		more := at+1 < len(text)
		if more && (text[at] == '\\' || text[at] == '"' && text[at+1] == '"') {
			at++
		} else if text[at] == '"' {
			return dst, text[at+1:]
		}
		dst = append(dst, text[at])
	}
	return dst, nil
}

// textArray reads {{1,2},{NULL,"x y"}}, with any number of dimensions.
func textArray(element encoder, delimiter byte) encoder {
	var item []byte
	ends := string([]byte{delimiter, '}'})
	return func(dst, text []byte) (_ []byte, err error) {
		if bytes.HasPrefix(text, []byte("[")) { // subscripts that do not start at 1
			_, text, _ = bytes.Cut(text, []byte("="))
		}
		for len(text) > 0 && err == nil {
			switch text[0] {
			case '{':
				dst, text = append(dst, '['), text[1:]
			case '}':
				dst, text = append(dst, ']'), text[1:]
			case delimiter:
				dst, text = append(dst, ','), text[1:]
			case '"':
				item, text = unquote(item[:0], text)
				dst, err = element(dst, item)
			default:
				end := bytes.IndexAny(text, ends)
				if end < 1 {
					return dst, errMalformed
				}
				if string(text[:end]) == "NULL" {
					dst = append(dst, sqlsource.Null...)
				} else {
					dst, err = element(dst, text[:end])
				}
				text = text[end:]
			}
		}
		return dst, err
	}
}

// splitRecord returns the items of (1,,"x y"), with nil for a null.
func splitRecord(items [][]byte, text []byte) ([][]byte, error) {
	for len(text) > 1 {
		var item []byte
		if text = text[1:]; text[0] == '"' {
			item, text = unquote([]byte{}, text)
		} else if end := bytes.IndexAny(text, ",)"); end > 0 {
			item, text = text[:end], text[end:]
		}
		items = append(items, item)
	}
	if string(text) != ")" {
		return nil, errMalformed
	}
	return items, nil
}

type field struct {
	name     string
	position int
	encode   encoder
}

func textComposite(fields []field) encoder {
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	var items [][]byte
	return func(dst, text []byte) (_ []byte, err error) {
		// () is both no field and one null field.
		if items, err = splitRecord(items[:0], text); err != nil || len(items) != max(len(fields), 1) {
			return dst, errMalformed
		}
		dst = append(dst, '{')
		for i, f := range fields {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = append(schemas.AppendString(dst, f.name), ':')
			if item := items[f.position]; item == nil {
				dst = append(dst, sqlsource.Null...)
			} else if dst, err = f.encode(dst, item); err != nil {
				return dst, err
			}
		}
		return append(dst, '}'), nil
	}
}

// textRecord reads ROW(…), whose fields have neither names nor known types.
func textRecord(dst, text []byte) ([]byte, error) {
	items, err := splitRecord(nil, text)
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		if item == nil {
			dst = append(dst, sqlsource.Null...)
		} else {
			dst = schemas.AppendString(dst, item)
		}
	}
	return append(dst, ']'), err
}

// textTimeRange respells the bounds of a range or multirange of timestamps,
// which are the only things quoted in it, so that no time zone shows.
func textTimeRange(bound encoder) encoder {
	var item, encoded, whole []byte
	return func(dst, text []byte) (_ []byte, err error) {
		for whole = whole[:0]; len(text) > 0 && err == nil; {
			if text[0] != '"' {
				whole, text = append(whole, text[0]), text[1:]
				continue
			}
			item, text = unquote(item[:0], text)
			encoded, err = bound(encoded[:0], item)
			whole = append(whole, schemas.Text(encoded)...)
		}
		return schemas.AppendString(dst, whole), err
	}
}

// textHstore reads "a"=>"1", "b"=>NULL.
func textHstore(dst, text []byte) ([]byte, error) {
	object := []byte{'{'}
	for item := []byte(nil); len(text) > 0; {
		switch text[0] {
		case '"':
			item, text = unquote(item[:0], text)
			object = schemas.AppendString(object, item)
			continue
		case '>':
			object = append(object, ':')
		case ',':
			object = append(object, ',')
		case 'N':
			object = append(object, sqlsource.Null...)
		}
		text = text[1:]
	}
	return schemas.AppendJSON(dst, append(object, '}'))
}
