// Package names matches the names that people type against those that exist.
package names

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Same reports whether two column names differ at most in letter case and
// surrounding spaces.
func Same(a, b string) bool {
	return strings.EqualFold(strings.TrimSpace(a), strings.TrimSpace(b))
}

// Index finds a column: the one spelled exactly so, or else the first that is
// the Same. It returns -1 if there is none.
func Index(columns []string, name string) int {
	found := -1
	for i, column := range columns {
		if column == name {
			return i
		}
		if found < 0 && Same(column, name) {
			found = i
		}
	}
	return found
}

// Hint ends a message about an unknown name: `; did you mean "x"?` if a
// known one is near, and otherwise a list of the first few.
func Hint(known []string, name string) string {
	const listed, longest = 12, 200
	if len(known) == 0 {
		return ""
	}
	name = strings.ToLower(strings.TrimSpace(name))
	nearest, least := "", len(name)/3+2
	for _, candidate := range known {
		if len(name) > longest || len(candidate) > longest {
			continue
		}
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(name, lower)
		if strings.HasSuffix(lower, "_"+name) || strings.HasPrefix(lower, name+"_") {
			distance = min(distance, 1)
		}
		if distance < least && distance < len(name) {
			nearest, least = candidate, distance
		}
	}
	if nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	if len(known) > listed {
		return fmt.Sprintf("; there are %s and %d more", strings.Join(known[:listed], ", "), len(known)-listed)
	}
	if len(known) == 1 {
		return "; there is only " + known[0]
	}
	return "; there are " + strings.Join(known, ", ")
}
