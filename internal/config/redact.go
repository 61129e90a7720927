package config

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// shortestSecret is the length below which masking would garble messages.
const shortestSecret = 6

// Redact masks the config's secrets in text, also where they are
// percent-encoded or escaped for JSON.
func (c *Config) Redact(text string) string {
	r := c.redactor
	if r == nil {
		r = newRedactor(c, nil)
	}
	return r.replacer.Replace(text)
}

type redactor struct {
	// masks has what to write in place of each spelling of each secret.
	masks    map[string]string
	replacer *strings.Replacer
}

var (
	secretName = regexp.MustCompile(`(?i)secret|token|passw|passphrase|credential|signature|cookie|authorization|authentication|apikey|(^|[^a-z])(key|pass|pwd|pw|auth|sig|sas|jwt|pat|code|session)($|[^a-z])|(access|private|auth|app|license)key`)
	// publicName is what only tells of a secret, like TOKEN_URL, or has "key" in another sense.
	publicName = regexp.MustCompile(`(?i)[_-](host|file|path|column|table|user|username)$|(primary|idempotency|partition|sort|host)[_-]key|(country|currency|language|region)[_-]code`)
	// tokenLike is a long run with no word breaks; it must also have a digit.
	tokenLike  = regexp.MustCompile(`^[A-Za-z0-9+/=_%-]{24,}$`)
	action     = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	authScheme = regexp.MustCompile(`(?i)^(bearer|basic|token|apikey)\s+(\S.*)`)
	escapes    = regexp.MustCompile(`%[0-9A-F]{2}`)
)

func looksSecret(name string) bool {
	return secretName.MatchString(name) && !publicName.MatchString(name)
}

func newRedactor(c *Config, variables map[string]string) *redactor {
	// The mask stands for itself, so that redacting twice changes nothing.
	r := &redactor{masks: map[string]string{mask: mask}}
	r.add(c.Server.APIKey)
	r.addURL(c.State.Postgres)
	r.addURL(c.State.ClickHouse)
	for _, s := range c.Sources {
		r.addURL(s.URL)
		r.addCredentials(s.Credentials)
	}
	for _, d := range c.Destinations {
		r.addDestination(d)
	}
	for _, a := range c.Alerts {
		r.add(a.APIKey)
		r.add(a.Secrets...)
		r.addURL(a.URL)
		if a.Vendor == "slack" {
			r.addHookPath(splitURL(string(a.URL)).path)
		}
	}
	for name, value := range variables {
		if schemePrefix.MatchString(value) {
			r.addURL(Secret(value))
		} else if looksSecret(name) {
			r.add(Secret(value))
		}
	}

	// Longest first, so that a secret that starts with another is masked whole.
	var pairs []string
	for _, spelling := range slices.SortedFunc(maps.Keys(r.masks), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, spelling, r.masks[spelling])
	}
	r.replacer = strings.NewReplacer(pairs...)
	return r
}

func (r *redactor) addDestination(d *Destination) {
	r.add(d.Secrets...)
	r.addURL(d.URL)
	r.addURL(d.Artifacts)
	r.addCredentials(d.Credentials)
	if o := d.Auth.OAuth2; o != nil {
		r.add(o.ClientSecret)
		r.addBasic(url.QueryEscape(o.ClientID), url.QueryEscape(string(o.ClientSecret)))
		r.addURL(Secret(o.TokenURL))
	}
	for _, t := range []*Template{&d.RequestTemplate, d.DeleteTemplate} {
		if t == nil {
			continue
		}
		r.addURL(Secret(action.ReplaceAllString(t.URI, "")))
		for name, value := range t.Headers {
			for _, static := range action.Split(value, -1) {
				r.addHeader(name, strings.TrimSpace(static))
			}
		}
	}
}

func (r *redactor) addHeader(name, value string) {
	if match := authScheme.FindStringSubmatch(value); match != nil {
		r.add(Secret(match[2]))
		if decoded, err := base64.StdEncoding.DecodeString(match[2]); err == nil && strings.EqualFold(match[1], "basic") {
			_, password, _ := strings.Cut(string(decoded), ":")
			r.add(Secret(password))
		}
	} else if looksSecret(name) && !strings.EqualFold(value, "bearer") {
		r.add(Secret(value))
	}
}

func (r *redactor) addCredentials(c Credentials) {
	r.add(c.SecretAccessKey, c.SessionToken, c.ServiceAccountJSON, c.AccountKey, c.Password, c.PrivateKey, c.Passphrase)
	var account struct {
		PrivateKey Secret `json:"private_key"`
	}
	if json.Unmarshal([]byte(c.ServiceAccountJSON), &account) == nil {
		r.add(account.PrivateKey)
	}
}

func (r *redactor) addURL(address Secret) {
	p := splitURL(string(address))
	if p.password != "" {
		// In its place even a short one is masked. One like postgres:postgres
		// is masked only there, or it would take the user and scheme with it.
		r.masks[":"+p.password+"@"] = ":" + mask + "@"
		if p.password != p.user && p.password != p.scheme {
			r.add(Secret(p.password), Secret(unescape(p.password)))
		}
	} else if strings.HasPrefix(p.scheme, "http") && len(p.user) >= 16 {
		r.add(Secret(p.user)) // Some APIs take their key as the user.
	}
	if p.user != "" {
		r.addBasic(unescape(p.user), unescape(p.password))
	}
	for _, pair := range p.parameters {
		name, value := pair[0], pair[1]
		if value != "" && looksSecret(name) && len(value) < shortestSecret && strings.Contains(name, "pass") {
			r.masks[name+"="+value] = name + "=" + mask
		}
		if looksSecret(name) || tokenLike.MatchString(value) && strings.ContainsAny(value, "0123456789") {
			r.add(Secret(value), Secret(unescape(value)), Secret(unescape(strings.ReplaceAll(value, "+", " "))))
		}
	}
	if p.isSlackHook() {
		r.addHookPath(p.path)
	}
}

// addHookPath masks a path that is itself the credential, and its last part.
func (r *redactor) addHookPath(path string) {
	if path = strings.Trim(path, "/"); len(path) >= 2*shortestSecret {
		r.add(Secret(path), Secret(path[strings.LastIndex(path, "/")+1:]))
	}
}

func (r *redactor) addBasic(user, password string) {
	r.add(Secret(base64.StdEncoding.EncodeToString([]byte(user + ":" + password))))
}

func (r *redactor) add(secrets ...Secret) {
	for _, secret := range secrets {
		text := strings.TrimSpace(string(secret))
		if len(text) < shortestSecret || r.masks[text] != "" {
			continue
		}
		for _, spelling := range spellings(text) {
			r.masks[spelling] = mask
		}
		if key, found := strings.CutPrefix(text, "whsec_"); found {
			r.add(Secret(key))
		}
	}
}

var unescapeHTML = strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// spellings are the ways in which common encoders write text.
func spellings(text string) []string {
	all := []string{text}
	query := url.QueryEscape(text)
	for _, escaped := range []string{
		query, strings.ReplaceAll(query, "+", "%20"), url.PathEscape(text),
		url.User(text).String(), (&url.URL{Path: text}).EscapedPath(),
	} {
		all = append(all, escaped, escapes.ReplaceAllStringFunc(escaped, strings.ToLower))
	}
	asJSON, _ := json.Marshal(text) // A string always encodes.
	for _, quoted := range []string{string(asJSON), unescapeHTML.Replace(string(asJSON)), strconv.Quote(text), strconv.QuoteToASCII(text)} {
		quoted = quoted[1 : len(quoted)-1]
		all = append(all, quoted, strings.ReplaceAll(quoted, "/", `\/`))
	}
	return all
}
