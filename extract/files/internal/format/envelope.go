package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/internal/transform/setting"
	"github.com/waybill/waybill/schemas"
)

// maxEnvelopeDepth bounds the search for rows inside an object that is none.
const maxEnvelopeDepth = 4

// cleanRecordsPath also takes the path as JSONPath and jq write it.
func cleanRecordsPath(path string) (string, error) {
	clean := strings.TrimPrefix(strings.TrimPrefix(path, "$."), ".")
	clean = strings.TrimSuffix(strings.TrimSuffix(clean, "[*]"), "[]")
	if path != "" && (clean == "" || strings.HasSuffix(clean, ".")) {
		return "", fmt.Errorf("records_path is %q; write the names that lead to the list of rows, such as data or result.items", path)
	}
	return clean, nil
}

// envelopes reads objects that follow one another, such as an API's pages, or an
// array of them. Each must have a list of rows at the path.
func (r *jsonReader) envelopes(path string) error {
	for {
		first, err := r.peek()
		switch {
		case err != nil, len(r.rest) == 0:
			return err
		case first == '[':
			err = r.list(func() error { return r.envelope(path, path) })
		default:
			err = r.envelope(path, path)
		}
		if err != nil {
			return err
		}
	}
}

// envelope reads one object, without holding more of it than a row or a member
// beside the path. Rest is the part of the path that lies within it.
func (r *jsonReader) envelope(path, rest string) error {
	// An answer without the list may be an API's error, and is not an empty dataset.
	line := r.line
	lacks := func(why string) error {
		return setting.Errorf("records_path", "line %d: there is no list at records_path %q%s", line, path, why)
	}
	if r.rest[0] != '{' {
		return lacks("")
	}
	r.advance(1)
	var members []string
	found := false
	for {
		name, more, err := r.member(len(members) > 0)
		if err != nil {
			return err
		}
		if !more {
			break
		}
		members = append(members[:min(len(members), sampleRows)], name)
		switch inner, leads := strings.CutPrefix(rest, name+"."); {
		case name == rest && r.rest[0] == '[':
			found, err = true, r.list(r.value)
		case name == rest:
			return lacks(", but another kind of value")
		case leads:
			found, err = true, r.envelope(path, inner)
		default:
			err = r.skip()
		}
		if err != nil {
			return err
		}
	}
	if !found {
		step, _, _ := strings.Cut(rest, ".")
		return lacks(names.Hint(members, step))
	}
	return nil
}

// member reads up to the value of an object's next member, or past the object's end.
func (r *jsonReader) member(afterValue bool) (name string, more bool, err error) {
	next, err := r.within()
	if err != nil {
		return "", false, err
	}
	if next == '}' {
		r.advance(1)
		return "", false, nil
	}
	if afterValue {
		if err := r.pass(',', "a comma"); err != nil {
			return "", false, err
		}
	}
	if r.rest[0] != '"' {
		return "", false, r.unexpected("a name")
	}
	n, err := r.measure(stringLength)
	if err != nil {
		return "", false, err
	}
	if json.Unmarshal(r.rest[:n], &name) != nil {
		return "", false, r.unexpected("a name")
	}
	r.advance(n)
	return name, true, r.pass(':', "a colon")
}

// pass reads a mark, and up to what must follow it.
func (r *jsonReader) pass(mark byte, what string) error {
	next, err := r.within()
	if err != nil {
		return err
	}
	if next != mark {
		return r.unexpected(what)
	}
	r.advance(1)
	_, err = r.within()
	return err
}

func (r *jsonReader) skip() error {
	if bytes.ContainsAny(r.rest[:1], ",]}") {
		return r.unexpected("a value")
	}
	n, err := r.measure(valueLength)
	r.advance(n)
	return err
}

// stringLength is that of the string that data starts with, or 0 if it does not close.
func stringLength(data []byte) int {
	for i := 1; i < len(data); i++ {
		switch data[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return 0
}

// listOfRows returns the path to the rows in an envelope such as
// {"data": [{"id": 1}]}, or "" if there is none.
func listOfRows(object []byte, key string, depth int) string {
	for name, value := range schemas.Fields(object) {
		if bytes.HasPrefix(value, []byte("[{")) && hasField(value[1:1+valueLength(value[1:])], key) {
			return string(name)
		}
		if value[0] == '{' && depth < maxEnvelopeDepth {
			if inner := listOfRows(value, key, depth+1); inner != "" {
				return string(name) + "." + inner
			}
		}
	}
	return ""
}

// mayBeEnvelope adds to the error of a file's first value that is too long for a row.
func mayBeEnvelope(err error) error {
	if errors.Is(err, errLongRow) {
		return setting.Errorf("records_path", "%w; or, if the rows are a list inside it, set records_path", err)
	}
	return err
}
