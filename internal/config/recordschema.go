package config

import (
	"encoding/json"
	"path/filepath"
	"strings"

	"github.com/waybill/waybill/schemas"
)

// recordSchema returns a schema that is written inline or in a file, as JSON.
func (l *loader) recordSchema(n *node) json.RawMessage {
	if n.failed {
		return nil
	}
	var schema []byte
	switch {
	case n.shape == mapping:
		schema = appendJSON(nil, n)
	case n.shape == scalar && strings.HasPrefix(strings.TrimSpace(n.text), "{"):
		schema = []byte(n.text)
	case n.shape == scalar && !n.isEmpty():
		schema = l.readSchema(n)
	default:
		l.fail(n, "must be a JSON Schema, or the path of a file that holds one")
	}
	if schema == nil {
		return nil
	}
	if _, err := schemas.CompileRecordSchema(schema); err != nil {
		l.fail(n, "%v", err)
	}
	return schema
}

func (l *loader) readSchema(n *node) []byte {
	path := l.absolute(n.text)
	text, err := l.config.origin.text(path)
	if err != nil {
		l.fail(n, "%v; give the path of a JSON or YAML file, from the config's folder", err)
		return nil
	}
	if strings.EqualFold(filepath.Ext(path), ".json") || json.Valid(text) {
		return text
	}
	// A schema file belongs to other tools too, so its ${…} are left alone.
	plain := &loader{values: l.values, text: l.text}
	root := &node{place: place{path, 1}, key: "record_schema"}
	if documents := plain.parse(path, text); len(documents) == 1 {
		plain.build(root, documents[0], 0)
	} else if len(plain.problems) == 0 {
		l.fail(n, "the file holds %d YAML documents; put one schema in it", len(documents))
	}
	l.problems, l.values, l.text = append(l.problems, plain.problems...), plain.values, plain.text
	if len(plain.problems) > 0 || n.failed {
		return nil
	}
	return appendJSON(nil, root)
}

// appendJSON keeps every digit of a number.
func appendJSON(dst []byte, n *node) []byte {
	switch n.shape {
	case null:
		// type: null and type: [string, null] mean the type of that name.
		if n.key == "type" || n.parent != nil && n.parent.shape == list && n.parent.key == "type" {
			return append(dst, `"null"`...)
		}
		return append(dst, "null"...)
	case scalar:
		word := strings.ToLower(n.text)
		isNumber := strings.IndexAny(word, "-0123456789") == 0 && json.Valid([]byte(word))
		if !n.quoted && (isNumber || word == "true" || word == "false") {
			return append(dst, word...)
		}
		return schemas.AppendString(dst, []byte(n.text))
	default:
		return appendChildren(dst, n)
	}
}

func appendChildren(dst []byte, n *node) []byte {
	brackets := "[]"
	if n.shape == mapping {
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	for i, child := range n.children {
		if i > 0 {
			dst = append(dst, ',')
		}
		if n.shape == mapping {
			dst = append(schemas.AppendString(dst, []byte(child.key)), ':')
		}
		dst = appendJSON(dst, child)
	}
	return append(dst, brackets[1])
}
