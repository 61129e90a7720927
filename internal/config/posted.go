package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// references are the keys that the API spells with _id.
var references = []string{"source", "dataset", "destination"}

// postedKey spells a key of n as the API does.
func postedKey(n *node, key string) string {
	if !strings.Contains(n.file, ".") && slices.Contains(references, key) {
		return key + "_id"
	}
	return key
}

// buildPosted fills n from JSON. Nothing in it is expanded.
func (l *loader) buildPosted(n *node, from *json.Decoder, depth int) {
	token, err := from.Token()
	if err != nil || !l.spend(n.place, depth, len(n.key)) {
		l.fail(n, "is not valid JSON")
		return
	}
	switch token := token.(type) {
	case nil:
	case json.Delim:
		if n.shape = list; token == '{' {
			n.shape = mapping
		}
		for from.More() && !l.exhausted && !n.failed {
			child := &node{place: n.place, posted: true}
			if n.shape == mapping {
				key, _ := from.Token() // A fault shows again in the value.
				child.key, _ = key.(string)
				child.file += "." + clip(child.key)
			}
			if l.buildPosted(child, from, depth+1); child.failed {
				n.failed = true
			}
			l.addPosted(n, child, depth)
		}
		_, _ = from.Token() // The closing bracket.
	default:
		_, n.quoted = token.(string)
		n.shape, n.text = scalar, fmt.Sprint(token)
		n.written = n.text
	}
}

func (l *loader) addPosted(n, child *node, depth int) {
	if depth == 0 {
		plain, _ := strings.CutSuffix(child.key, "_id")
		switch {
		case slices.Contains(references, child.key):
			l.fail(child, "is spelled %s_id", child.key)
		case slices.Contains(references, plain):
			child.key = plain
		}
	}
	if n.shape == mapping && n.byKey[child.key] != nil {
		l.fail(child, "is given twice; remove one")
		return
	}
	n.add(child)
}

// IsStreamKey reports whether a stream has a key that the API spells so.
func IsStreamKey(key string) bool {
	return key == "id" || key == "provider_id" || slices.ContainsFunc(fieldsOf(reflect.TypeFor[Stream]()), func(f field) bool { return f.key == strings.TrimSuffix(key, "_id") })
}
