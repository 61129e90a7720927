package config

import (
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/waybill/waybill/internal/transform/names"
)

// field is a key of a struct.
type field struct {
	key string
	reflect.StructField
}

// knownFields caches fieldsOf, which thousands of providers' configs ask for.
var knownFields sync.Map

func fieldsOf(t reflect.Type) []field {
	if known, ok := knownFields.Load(t); ok {
		return known.([]field)
	}
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		if key := f.Tag.Get("yaml"); key != "" && key != "-" {
			fields = append(fields, field{key, f})
		}
	}
	knownFields.Store(t, fields)
	return fields
}

// tagged splits a tag that holds a list.
func tagged(tag reflect.StructTag, name string) []string {
	if value := tag.Get(name); value != "" {
		return strings.Split(value, ",")
	}
	return nil
}

// decode stores n in v, going on past every problem.
func (l *loader) decode(n *node, v reflect.Value, tag reflect.StructTag) {
	switch into := v.Addr().Interface().(type) {
	case *json.RawMessage:
		*into = l.recordSchema(n)
		return
	case *State:
		if n.shape == scalar {
			into.Dir = n.text
			return
		}
	case *Mapping:
		if n.shape != mapping {
			if n.shape != scalar || n.isEmpty() {
				l.fail(n, "must be a column's name, or {expr: '…'}")
			}
			into.Column = n.text
			return
		}
		before := len(l.problems)
		l.decodeStruct(n, v)
		if err := into.Check(); err != nil && len(l.problems) == before {
			l.fail(n, "%v", err)
		}
		return
	case *Threshold:
		l.decodeScalar(n, v, tag)
		return
	}

	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		l.decode(n, v.Elem(), tag)
	case reflect.Struct:
		l.decodeStruct(n, v)
	case reflect.Map:
		l.wantMapping(n)
		v.Set(reflect.MakeMap(v.Type()))
		for _, entry := range n.entries() {
			if l.exhausted {
				return
			}
			value := reflect.New(v.Type().Elem()).Elem()
			l.decode(entry, value, tag)
			v.SetMapIndex(reflect.ValueOf(entry.key), value)
		}
	case reflect.Slice:
		items := n.items()
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			l.decode(item, v.Index(i), tag)
		}
	default:
		l.decodeScalar(n, v, tag)
	}
}

func (l *loader) wantMapping(n *node) {
	if n.shape == scalar || n.shape == list {
		l.fail(n, `must be a block of "key: value" lines, indented under it, with a space after each colon and no dashes`)
	}
}

func (l *loader) decodeStruct(n *node, v reflect.Value) {
	l.wantMapping(n)
	fields := fieldsOf(v.Type())
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.key
	}
	for _, entry := range n.entries() {
		if !slices.Contains(keys, entry.key) {
			l.unknownKey(n, entry, keys)
		}
	}
	for _, f := range fields {
		// The tag unless names a vendor that does without the key.
		unless := f.Tag.Get("unless")
		if f.Tag.Get("required") != "" && (unless == "" || !strings.EqualFold(n.get("vendor").textOr(""), unless)) {
			l.require(n, f.key, "add "+describe(f))
		}
		into := v.FieldByIndex(f.Index)
		if value := n.get(f.key); value != nil {
			l.decode(value, into, f.Tag)
		} else if f.Tag.Get("for") == "" {
			l.setDefault(f, into)
		}
	}
}

const strayKey = "a key here has no value; between braces, put a space after each colon and quotes around a value that has a comma"

func (l *loader) unknownKey(n, entry *node, keys []string) {
	if entry.stray {
		l.fail(entry, strayKey)
		return
	}
	hint := names.Hint(keys, entry.key)
	for _, key := range keys {
		if strings.Contains(hint, strconv.Quote(key)) {
			n.misspelt = append(n.misspelt, key)
		}
	}
	entry.failed = false // Its name matters more than a fault in its value.
	l.fail(entry, "unknown key%s", hint)
}

func (l *loader) setDefault(f field, v reflect.Value) {
	defaults := &node{shape: list}
	for _, text := range tagged(f.Tag, "default") {
		defaults.add(&node{shape: scalar, text: text})
	}
	switch {
	case len(defaults.children) == 1:
		l.decode(defaults.children[0], v, f.Tag)
	case len(defaults.children) > 1:
		l.decode(defaults, v, f.Tag)
	case v.Type() == reflect.TypeFor[Server]():
		l.decode(&node{}, v, f.Tag)
	}
}

// specialize settles the keys that only some kinds of resource take: it fills
// in the defaults of those that these kinds take, and refuses the others.
func (l *loader) specialize(n *node, resource any, what string, kinds ...string) {
	v := reflect.ValueOf(resource).Elem()
	for _, f := range fieldsOf(v.Type()) {
		takers := tagged(f.Tag, "for")
		switch {
		case takers == nil:
		case !slices.ContainsFunc(kinds, func(kind string) bool { return slices.Contains(takers, kind) }):
			l.fail(n.get(f.key), "does not apply to %s; remove it (it is for: %s)", what, strings.Join(takers, ", "))
		case n.get(f.key) == nil:
			l.setDefault(f, v.FieldByIndex(f.Index))
		}
	}
}
