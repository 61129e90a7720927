package httpclient

import (
	"net/url"
	"strings"
	"unicode"
)

// MaskPath masks, in an error page that quotes a URL's path, the segments that
// may be credentials. Words such as "v1" and "users" stay: a wrong path is the
// likeliest cause of a 404.
func MaskPath(text string, address *url.URL, mask string) string {
	const shortest, longestWord = 3, 20
	notWord := func(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) }
	for _, path := range []string{address.EscapedPath(), address.Path} {
		for segment := range strings.SplitSeq(path, "/") {
			if len(segment) > longestWord || len(segment) >= shortest && strings.ContainsFunc(segment, notWord) {
				text = strings.ReplaceAll(text, "/"+segment, "/"+mask)
			}
		}
	}
	return text
}
