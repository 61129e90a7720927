package bucket

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"cloud.google.com/go/storage"
	"gocloud.dev/blob"
	"gocloud.dev/blob/gcsblob"
	"gocloud.dev/gcp"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/option"
)

func openGCS(ctx context.Context, name string, query url.Values, c Credentials) (*blob.Bucket, error) {
	// Tokens are refreshed for as long as the bucket is open.
	ctx = context.WithoutCancel(ctx)
	var options gcsblob.Options
	if endpoint := query.Get("endpoint"); endpoint != "" {
		options.ClientOptions = []option.ClientOption{
			option.WithEndpoint(strings.TrimRight(endpoint, "/") + "/storage/v1/"), storage.WithJSONReads(),
		}
	}
	client := gcp.NewAnonymousHTTPClient(gcp.DefaultTransport())
	var err error
	switch {
	case c.ServiceAccountJSON != "":
		account, bad := google.JWTConfigFromJSON([]byte(c.ServiceAccountJSON), storage.ScopeReadWrite)
		if bad != nil {
			// The parser's own message may quote the key.
			return nil, errors.New("service_account_json must be the content of a service account's JSON key file")
		}
		options.GoogleAccessID, options.PrivateKey = account.Email, account.PrivateKey
		client, err = gcp.NewHTTPClient(gcp.DefaultTransport(), account.TokenSource(ctx))
	case query.Get("anonymous") == "true", os.Getenv("STORAGE_EMULATOR_HOST") != "":
	default:
		found, missing := gcp.DefaultCredentials(ctx)
		if missing != nil {
			return nil, fmt.Errorf("set service_account_json under credentials, or GOOGLE_APPLICATION_CREDENTIALS: %w", missing)
		}
		if options.ClientOptions == nil {
			// This opener can also sign URLs without a key, through IAM.
			return blob.OpenBucket(ctx, "gs://"+name)
		}
		client, err = gcp.NewHTTPClient(gcp.DefaultTransport(), found.TokenSource)
	}
	if err != nil {
		return nil, err
	}
	return gcsblob.OpenBucket(ctx, client, name, &options)
}
