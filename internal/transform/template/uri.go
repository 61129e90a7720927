package template

import (
	"errors"
	"net/url"
	"strings"
)

// originOf returns a URI template's scheme and host, which must be literal.
func originOf(text string) (string, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	if !strings.EqualFold(scheme, "http") && !strings.EqualFold(scheme, "https") {
		return "", errors.New("a uri must start with http:// or https://")
	}
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	if strings.Contains(rest, "{{") {
		return "", errors.New("a uri's host must be literal, so that no record can change it; put a / before the first {{")
	}
	origin := scheme + "://" + rest
	// The parser's error would quote the credentials.
	if parsed, err := url.Parse(origin); err != nil || parsed.Hostname() == "" {
		return "", errors.New("the uri has no valid host and port; percent-encode any user name and password")
	}
	return origin, nil
}

// writeURI encodes the literal bytes that a URI cannot hold. Given one of
// them, net/url would encode the whole path afresh and turn %2F into a slash.
func (o *output) writeURI(text []byte) {
	for i, c := range text {
		o.pastPath = o.pastPath || c == '?' || c == '#'
		isEscape := c == '%' && i+2 < len(text) && isHex(text[i+1]) && isHex(text[i+2])
		if len(o.buf)-o.start < o.originLength || isEscape || isUnreserved(c) || strings.IndexByte("/?#[]@:!$&'()*+,;=", c) >= 0 {
			o.buf = append(o.buf, c)
		} else {
			o.buf = appendPercent(o.buf, c)
		}
	}
}

func checkPath(path string) error {
	if end := strings.IndexAny(path, "?#"); end >= 0 {
		path = path[:end]
	}
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "." || segment == ".." {
			return errors.New(`a segment of the path is "." or "..", which would lead to another path`)
		}
	}
	return nil
}

// AppendPercentEncoded appends text with all but letters, digits and -._~
// percent-encoded, which reads back the same in a path, a query and a form.
func AppendPercentEncoded(dst []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; isUnreserved(c) {
			dst = append(dst, c)
		} else {
			dst = appendPercent(dst, c)
		}
	}
	return dst
}

func appendPercent(dst []byte, c byte) []byte {
	const digits = "0123456789ABCDEF"
	return append(dst, '%', digits[c>>4], digits[c&15])
}

func isUnreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '.' || c == '_' || c == '~'
}

func isHex(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'f' || 'A' <= c && c <= 'F'
}
