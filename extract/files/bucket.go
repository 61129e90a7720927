package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"gocloud.dev/blob"

	"github.com/waybill/waybill/internal/outbound/bucket"
)

type bucketStore struct{ *blob.Bucket }

func openBucket(ctx context.Context, url string, c Credentials) (store, error) {
	b, err := bucket.Open(ctx, url, bucket.Credentials{
		AccessKeyID: c.AccessKeyID, SecretAccessKey: c.SecretAccessKey, SessionToken: c.SessionToken,
		ServiceAccountJSON: c.ServiceAccountJSON, AccountName: c.AccountName, AccountKey: c.AccountKey,
	})
	return bucketStore{b}, err
}

func (b bucketStore) list(ctx context.Context, glob string) ([]file, error) {
	prefix := glob
	if wildcard := strings.IndexAny(glob, `*?[{\`); wildcard >= 0 {
		prefix = glob[:wildcard]
	}
	var files []file
	for objects := b.List(&blob.ListOptions{Prefix: prefix}); ; {
		o, err := objects.Next(ctx)
		switch {
		case errors.Is(err, io.EOF):
			return files, nil
		case err != nil:
			return nil, err
		case strings.HasSuffix(o.Key, "/"), !doublestar.MatchUnvalidated(glob, o.Key), concealed(glob, o.Key):
			continue
		case len(files) == maxFiles:
			return nil, errTooManyFiles
		}
		f := file{name: o.Key, size: o.Size, version: fmt.Sprintf("%d %x", o.ModTime.UnixNano(), o.MD5)}
		if len(o.MD5) == 0 {
			// An object that was uploaded in parts has only an ETag.
			attributes, err := b.Attributes(ctx, o.Key)
			if err != nil {
				return nil, err
			}
			if f.version += attributes.ETag; attributes.ETag == "" {
				f.written = o.ModTime
			}
		}
		files = append(files, f)
	}
}

func (b bucketStore) open(ctx context.Context, name string) (io.ReadCloser, error) {
	return b.NewReader(ctx, name, nil)
}

// verify has nothing to check: one download is of one version of an object.
func (bucketStore) verify(file) error { return nil }
