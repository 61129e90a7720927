package app

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/outbound/artifacts"
	"github.com/waybill/waybill/internal/outbound/bucket"
)

// ArtifactStore keeps batch files where a receiver can download them.
type ArtifactStore interface {
	Put(ctx context.Context, name, contentType string, content []byte) (path, link string, err error)
}

func (a *App) artifactStore(d *config.Destination) (ArtifactStore, error) {
	switch {
	case d.Artifacts != "":
		return bucketOf(d)
	case d.SendsFiles():
		return a.folder(d.ArtifactTTL), nil
	}
	return nil, nil
}

func bucketOf(d *config.Destination) (*artifacts.Bucket, error) {
	c := d.Credentials
	return artifacts.NewBucket(artifacts.BucketOptions{URL: string(d.Artifacts), TTL: d.ArtifactTTL, Credentials: bucket.Credentials{
		AccessKeyID: c.AccessKeyID, SecretAccessKey: string(c.SecretAccessKey), SessionToken: string(c.SessionToken),
		ServiceAccountJSON: string(c.ServiceAccountJSON), AccountName: c.AccountName, AccountKey: string(c.AccountKey),
	}})
}

func (a *App) folder(ttl time.Duration) *artifacts.Folder {
	return artifacts.NewFolder(artifacts.FolderOptions{
		Dir: a.State.ArtifactsDir(), TTL: ttl,
		BaseURL: func() string { return a.publicURL },
		Key:     func() ([]byte, error) { return a.State.Keys.Derive("artifacts") },
	})
}

// batchFiles is one place that holds them.
type batchFiles interface {
	Prune(context.Context) error
	Erase(ctx context.Context, provider string) error
}

func (a *App) pruneArtifacts(ctx context.Context, c *config.Config) error {
	return a.inEveryPlace(c, func(place batchFiles) error { return place.Prune(ctx) })
}

func (a *App) eraseArtifacts(ctx context.Context, c *config.Config, provider string) error {
	return a.inEveryPlace(c, func(place batchFiles) error { return place.Erase(ctx, provider) })
}

func (a *App) inEveryPlace(c *config.Config, work func(batchFiles) error) (all error) {
	if a.State.Dir != "" {
		all = work(a.folder(0))
	}
	for name, d := range c.Destinations {
		if d.Artifacts == "" {
			continue
		}
		store, err := bucketOf(d)
		if err == nil {
			err = errors.Join(work(store), store.Close())
		}
		if err != nil {
			all = errors.Join(all, fmt.Errorf("the batch files of destination %q: %w", name, err))
		}
	}
	return all
}
