package config

import (
	"regexp"
	"strings"
)

// reference matches $${, ${file:PATH}, ${NAME}, ${NAME:-default}, or the ${ of a malformed one.
var reference = regexp.MustCompile(`\$\$\{|\$\{(?:file:[^{}-][^{}]*\}|([A-Za-z_]\w*)(:-[^{}]*)?\})?`)

// expand sets a scalar's text. What a variable holds is never expanded again.
func (l *loader) expand(n *node) {
	n.text = n.written
	if l.lookupEnv == nil || !strings.Contains(n.written, "${") {
		return
	}
	problems := len(l.problems)
	n.text = reference.ReplaceAllStringFunc(n.written, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			l.fail(n, "${ must start ${NAME}, ${NAME:-default} or ${file:PATH}; write $${ for the characters themselves")
			return ""
		}
		value := l.valueOf(n, match[2:len(match)-1])
		if !l.spend(n.place, 0, len(value)) {
			return ""
		}
		return value
	})
	n.failed = n.failed || len(l.problems) > problems
}

// valueOf takes what stands between ${ and }.
func (l *loader) valueOf(n *node, inside string) string {
	if path, isFile := strings.CutPrefix(inside, "file:"); isFile && !strings.HasPrefix(path, "-") {
		path = l.absolute(path)
		value, err := readValue(path)
		if err != nil {
			l.report(n.place, "%s: %v; give the path of a file, from the config's folder", n.path(), err)
		}
		l.config.fileValues[path] = value
		return value
	}
	name, fallback, hasFallback := strings.Cut(inside, ":-")
	value, isSet := l.lookupEnv(name)
	switch {
	case hasFallback && value == "":
		value = fallback
	case !isSet:
		l.report(n.place, "%s: the environment variable %s is not set; set it, or write ${%[2]s:-default}", n.path(), name)
	}
	l.config.variables[name] = value
	return value
}

// readValue leaves out the line break that editors and echo add.
func readValue(path string) (string, error) {
	text, err := readText(path)
	return strings.TrimRight(string(text), "\r\n"), err
}

// refuseEmptied reports keys that a variable has left empty, where that would
// quietly change which records go where. ${NAME:-} says that it is meant.
func (l *loader) refuseEmptied(n *node, keys ...string) {
	for _, key := range keys {
		if value := n.get(key); value.ok() && value.isEmpty() && strings.Contains(value.written, "${") && !strings.Contains(value.written, ":-}") {
			l.fail(value, "%s is empty, so the key would do nothing; give it a value, or write ${NAME:-} if that is meant", value.shown())
		}
	}
}
