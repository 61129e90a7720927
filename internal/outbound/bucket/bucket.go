// Package bucket opens S3, Google Cloud Storage and Azure buckets by URL.
package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"gocloud.dev/blob"
)

// Credentials are those of one service. If its fields are empty, they come
// from that service's usual environment.
type Credentials struct {
	AccessKeyID     string
	SecretAccessKey string
	SessionToken    string

	// ServiceAccountJSON is the content of a key file.
	ServiceAccountJSON string

	AccountName string
	AccountKey  string
}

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

// Open returns the bucket that an s3://, gs:// or azblob:// URL names, with
// the URL's path as a folder that prefixes every key. The caller closes it.
func Open(ctx context.Context, rawURL string, c Credentials) (*blob.Bucket, error) {
	u, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	var b *blob.Bucket
	switch u.Scheme {
	case "s3":
		b, err = openS3(ctx, u.Host, u.Query(), c)
	case "gs":
		b, err = openGCS(ctx, u.Host, u.Query(), c)
	default:
		c.AccountName = cmp.Or(c.AccountName, u.Query().Get("storage_account"))
		b, err = openAzure(ctx, u.Host, u.Query().Get("endpoint"), c)
	}
	if err != nil {
		return nil, fmt.Errorf("open %s://%s: %w", u.Scheme, u.Host, err)
	}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		b = blob.PrefixedBucket(b, prefix+"/")
	}
	return b, nil
}
