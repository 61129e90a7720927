package secret

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// URL is a URL or a driver's connection string, still escaped.
type URL struct {
	Scheme, Host, Path string
	user, password     string
	parameters         [][2]string
	// isKeywords is the form "host=db password=x".
	isKeywords bool
}

var (
	schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
	queryStart   = regexp.MustCompile(`\?[\w.-]+=`)
	hostStart    = regexp.MustCompile(`@[^@&=/?#]*([/?]|$)`)
	keywordStart = regexp.MustCompile(`^[a-z_]+\s*=`)
	keyword      = regexp.MustCompile(`(\w+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|((?:\\.|\S)*))`)
	// mysqlHost is the tcp(db:3306) of MySQL's own form, user:password@tcp(db:3306)/app.
	mysqlHost = regexp.MustCompile(`^(?:tcp6?|unix)\(([^)]*)\)`)
)

// Split takes apart what net/url refuses too, such as a password with an
// Unescaped / or #: those are the URLs that end up in errors.
func Split(text string) URL {
	var p URL
	text = strings.TrimSpace(text)
	rest := text
	switch match := schemePrefix.FindStringSubmatch(text); {
	case match != nil:
		p.Scheme, rest = strings.ToLower(match[1]), text[len(match[0]):]
	case keywordStart.MatchString(text):
		p.isKeywords = true
		for _, pair := range keyword.FindAllStringSubmatch(text, -1) {
			p.parameters = append(p.parameters, [2]string{pair[1], pair[2] + pair[3]})
		}
		return p
	case strings.HasPrefix(text, "/") || !strings.ContainsAny(text, "@(") || strings.Index(text, `:\`) == 1:
		p.Path = text
		return p
	}

	// The credentials end at the last @ before the query. Where a path may
	// have an @ of its own, a URL that parses is taken at its word.
	end := len(rest)
	if at := queryStart.FindStringIndex(rest); at != nil {
		end = at[0]
	}
	_, err := url.Parse(text)
	if hosts := hostStart.FindAllStringIndex(rest, -1); err != nil && p.Scheme != "" && hosts != nil {
		// What looks like a query may be the middle of the password.
		end = max(end, hosts[len(hosts)-1][0]+1)
	}
	if err == nil && slices.Contains([]string{"http", "https", "sftp", "file", "s3", "gs", "azblob"}, p.Scheme) {
		end = strings.IndexAny(rest+"/", "/?#")
	}
	if at := strings.LastIndex(rest[:end], "@"); at >= 0 {
		p.user, p.password, _ = strings.Cut(rest[:at], ":")
		rest = rest[at+1:]
	}
	rest, query, _ := strings.Cut(rest, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if name, value, found := strings.Cut(pair, "="); found {
			p.parameters = append(p.parameters, [2]string{name, value})
		}
	}
	if match := mysqlHost.FindStringSubmatch(rest); match != nil {
		p.Host, p.Path = match[1], rest[len(match[0]):]
		return p
	}
	rest, _, _ = strings.Cut(rest, "#")
	slash := strings.Index(rest+"/", "/")
	p.Host, p.Path = rest[:slash], rest[slash:]
	return p
}

// Address gives a URL's scheme, host, port and path or database, and none of
// its credentials or query. A folder or a file is its own address.
func Address(url Text) string {
	p := Split(string(url))
	port := ""
	for _, pair := range p.parameters {
		// Drivers take these in place of the URL's own parts.
		switch name, value := pair[0], Unescape(pair[1]); name {
		case "host":
			p.Host = value
		case "port":
			port = ":" + value
		case "dbname", "database":
			p.Path = "/" + value
		}
	}
	switch {
	case p.isKeywords:
		p.Scheme = "postgres"
	case p.Scheme == "" && p.Host == "":
		return p.Path
	case p.isSlackHook():
		p.Path = ""
	}
	return cmp.Or(p.Scheme, "mysql") + "://" + p.Host + port + p.Path
}

// Parameter returns every value of a parameter, still escaped, as one text.
func (p URL) Parameter(name string) (values string) {
	for _, pair := range p.parameters {
		if strings.EqualFold(Unescape(pair[0]), name) {
			values += "&" + pair[1]
		}
	}
	return strings.TrimPrefix(values, "&")
}

func (p URL) isSlackHook() bool {
	return strings.HasPrefix(strings.ToLower(p.Host), "hooks.slack")
}

// Unescape leaves text that is not validly percent-encoded as it is.
func Unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}
