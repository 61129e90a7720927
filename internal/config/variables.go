package config

import (
	"regexp"
	"strings"
)

// reference matches $${, ${NAME}, ${NAME:-default}, or the ${ of a malformed one.
var reference = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)(:-[^{}]*)?\})?`)

// expand sets a scalar's text. What a variable holds is never expanded again.
func (l *loader) expand(n *node) {
	n.text = n.written
	if l.lookupEnv == nil || !strings.Contains(n.written, "${") {
		return
	}
	failed := false
	n.text = reference.ReplaceAllStringFunc(n.written, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			l.fail(n, "${ must start ${NAME} or ${NAME:-default}; write $${ for the characters themselves")
			return ""
		}
		name, fallback, hasFallback := strings.Cut(match[2:len(match)-1], ":-")
		value, isSet := l.lookupEnv(name)
		switch {
		case hasFallback && value == "":
			value = fallback
		case !isSet:
			failed = true
			l.report(n.place, "%s: the environment variable %s is not set; set it, or write ${%[2]s:-default}", n.path(), name)
		}
		if !l.spend(n.place, 0, len(value)) {
			return ""
		}
		l.variables[name] = value
		return value
	})
	n.failed = n.failed || failed
}
