package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/outbound/google"
)

// parameters are the query parameters that each scheme takes.
var parameters = map[string][]string{
	"s3":     {"endpoint", "region", "path_style", "use_path_style", "profile", "anonymous"},
	"gs":     {"endpoint", "anonymous"},
	"azblob": {"endpoint", "storage_account"},
}

// Check reports what is wrong with a bucket's URL, without connecting.
func Check(rawURL string) error {
	_, err := parse(rawURL)
	return err
}

// CheckUntrusted also refuses a bucket that would need something of the machine's.
func CheckUntrusted(rawURL string, c Credentials) error {
	u, err := parse(rawURL)
	if err != nil {
		return err
	}
	query := u.Query()
	isPublic := query.Get("anonymous") == "true"
	switch {
	case query.Has("profile"):
		return errors.New("the bucket URL's profile is not allowed here; give access_key_id and secret_access_key under credentials")
	case u.Scheme == "s3" && c.AccessKeyID == "" && !isPublic:
		return errors.New("set access_key_id and secret_access_key under credentials, or ?anonymous=true for a public bucket")
	case u.Scheme == "gs" && c.ServiceAccountJSON != "":
		_, err = google.ParseKey(c.ServiceAccountJSON)
	case u.Scheme == "gs" && !isPublic:
		return errors.New("set service_account_json under credentials, or ?anonymous=true for a public bucket")
	case u.Scheme == "azblob" && (c.AccountKey == "" || cmp.Or(c.AccountName, query.Get("storage_account")) == ""):
		return errors.New("set account_name and account_key under credentials")
	}
	return err
}

// parse never quotes the URL, in which people put secrets.
func parse(rawURL string) (*url.URL, error) {
	u, err := url.Parse(rawURL)
	if err != nil || parameters[u.Scheme] == nil || u.Host == "" {
		return nil, errors.New("a bucket's URL is s3://BUCKET/PATH, gs://BUCKET/PATH or azblob://CONTAINER/PATH")
	}
	if u.User != nil {
		return nil, errors.New("a bucket's URL takes no user or password; put them under credentials")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the bucket URL's query cannot be read; write it like ?region=eu-west-1&path_style=true")
	}
	for name := range query {
		value := query.Get(name)
		switch {
		case !slices.Contains(parameters[u.Scheme], name):
			return nil, fmt.Errorf("%s:// takes no parameter %q; it takes %s", u.Scheme, name, strings.Join(parameters[u.Scheme], ", "))
		case name == "endpoint":
			e, err := url.Parse(value)
			if err != nil || e.Scheme != "http" && e.Scheme != "https" || e.Host == "" || e.User != nil || e.RawQuery != "" {
				return nil, errors.New("the bucket URL's endpoint must be like https://storage.example.com:9000")
			}
		case name == "anonymous", strings.HasSuffix(name, "path_style"):
			if value != "true" && value != "false" {
				return nil, fmt.Errorf("the bucket URL's %s must be true or false", name)
			}
		}
	}
	return u, nil
}
