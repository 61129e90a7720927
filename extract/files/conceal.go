package files

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// What writers keep beside their files, or write before a file is complete.
// Not every name that starts with _ is among them: _users.csv is data.
var (
	asideNames = []string{
		"_temporary", "_SUCCESS", "_metadata", "_common_metadata", "_spark_metadata", "__magic", // Hadoop and Spark
		"__MACOSX", "Thumbs.db", "desktop.ini",
	}
	asidePrefixes = []string{".", "~$", "_committed_", "_started_", "_tmp.", "_task_tmp.", "__magic_job"}
	asideSuffixes = []string{"._COPYING_", "_$folder$", ".tmp", ".part", ".partial", ".filepart", ".crdownload", ".inprogress"}
)

// concealed reports whether a path has such a name in it that only a wildcard
// matched. A folder's path ends in a slash.
func concealed(glob, name string) bool {
	asked := func(part string, spells func(pattern string) bool) bool {
		return slices.ContainsFunc(strings.Split(glob, "/"), func(pattern string) bool {
			return spells(pattern) && doublestar.MatchUnvalidated(pattern, part)
		})
	}
	for part := range strings.SplitSeq(name, "/") {
		aside := slices.Contains(asideNames, part) || slices.ContainsFunc(asidePrefixes, func(prefix string) bool { return strings.HasPrefix(part, prefix) })
		if aside && !asked(part, func(pattern string) bool { return strings.HasPrefix(pattern, part[:1]) }) {
			return true
		}
	}
	base := name[strings.LastIndex(name, "/")+1:]
	return slices.ContainsFunc(asideSuffixes, func(suffix string) bool {
		return strings.HasSuffix(base, suffix) && !asked(base, func(pattern string) bool { return strings.Contains(pattern, suffix[1:]) })
	})
}
