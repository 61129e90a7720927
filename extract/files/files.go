// Package files reads a dataset from CSV, JSON, Parquet and xlsx files in a
// folder, in a bucket or on an SFTP server.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/files/internal/format"
)

// Options say which files make up a dataset, and how they are written.
type Options struct {
	// URL is a folder's absolute path, or an s3://, gs://, azblob:// or
	// sftp:// URL.
	URL string
	// Glob matches paths below URL, such as exports/**/*.csv.
	Glob string
	// Latest reads only the last match in the order of names.
	Latest bool
	// AllowEmpty makes it no error that nothing matches, or that a file is empty.
	AllowEmpty bool

	// Format is csv, tsv, jsonl, json, parquet or xlsx. Empty goes by each
	// file's name.
	Format string
	// Separator is a CSV file's. Empty finds it from the key's columns.
	Separator string
	// Sheet names a workbook's sheet. Empty finds it from the key's columns.
	Sheet string
	// Encoding, such as windows-1252, is that of text without a byte-order
	// mark. Empty is UTF-8.
	Encoding string

	Credentials Credentials

	// Dialer, if not nil, makes every connection to a server.
	Dialer extract.Dialer
	// Untrusted is for options that someone other than this machine's operator
	// wrote. A local folder is then refused, and only Credentials are used: no
	// file, variable or identity of the machine.
	Untrusted bool
}

// Credentials are those of a bucket or an SFTP server. A bucket without any
// takes them from its service's usual environment.
type Credentials struct {
	// For s3://.
	AccessKeyID     string
	SecretAccessKey string
	SessionToken    string

	// For gs://: the content of a key file.
	ServiceAccountJSON string

	// For azblob://.
	AccountName string
	AccountKey  string

	// For sftp://. PrivateKey is the content of a key file.
	Password   string
	PrivateKey string
	Passphrase string
	// HostKey is the server's public key, or its SHA256: fingerprint.
	HostKey string
	// KnownHosts is the path of the file that is used without a HostKey.
	// Empty is ~/.ssh/known_hosts.
	KnownHosts string
}

type source struct {
	options Options
	glob    string
	reader  *format.Reader
	connect func(context.Context) (store, error)
	now     func() time.Time
}

// New checks the options and returns the source. It does not connect.
func New(o Options) (extract.Source, error) {
	s := &source{options: o, now: time.Now}
	var err error
	if s.glob, err = cleanGlob(o.Glob); err != nil {
		return nil, err
	}
	s.reader, err = format.New(format.Options{
		Format: o.Format, Separator: o.Separator, Sheet: o.Sheet, Encoding: o.Encoding, AllowEmpty: o.AllowEmpty,
	})
	if err != nil {
		return nil, err
	}
	switch scheme, _, _ := strings.Cut(o.URL, "://"); {
	case o.Untrusted && (filepath.IsAbs(o.URL) || scheme == o.URL):
		return nil, errors.New("this source may not read a local folder; url must start with s3://, gs://, azblob:// or sftp://")
	case filepath.IsAbs(o.URL):
		s.connect = func(context.Context) (store, error) { return openFolder(o.URL) }
	case scheme == "sftp":
		server, err := newSFTPServer(o)
		if err != nil {
			return nil, err
		}
		s.connect = server.connect
	case scheme == "s3", scheme == "gs", scheme == "azblob":
		if err := checkBucket(o); err != nil {
			return nil, err
		}
		s.connect = func(ctx context.Context) (store, error) { return openBucket(ctx, o) }
	default:
		return nil, errors.New("url must be a folder's absolute path, or start with s3://, gs://, azblob:// or sftp://")
	}
	return s, nil
}

func (s *source) Read(ctx context.Context, request extract.Request, sink extract.Sink) (extract.Result, error) {
	began := s.now()
	from, err := s.connect(ctx)
	if err != nil {
		return extract.Result{}, err
	}
	defer from.Close()
	files, err := s.list(ctx, from)
	if err != nil {
		return extract.Result{}, err
	}
	next := newToken(s.options, request.Key, files, began)
	unchanged, err := next.confirms(ctx, request.Token, from)
	if err != nil {
		return extract.Result{}, err
	}
	for i := 0; i < len(files) && !unchanged; i++ {
		err := visit(ctx, from, &files[i], next.needsContent(files[i]), func(in format.File) error {
			return s.reader.Read(ctx, in, request.Key, sink)
		})
		if err != nil {
			return extract.Result{}, err
		}
	}
	return extract.Result{Token: next.String(), Unchanged: unchanged}, nil
}

// Describe looks at the last file, which has the newest columns.
func (s *source) Describe(ctx context.Context, request extract.Request) (extract.Description, error) {
	var description extract.Description
	from, err := s.connect(ctx)
	if err != nil {
		return description, err
	}
	defer from.Close()
	files, err := s.list(ctx, from)
	for i := len(files) - 1; i >= 0 && err == nil && len(description.Columns) == 0; i-- {
		err = visit(ctx, from, &files[i], false, func(in format.File) (err error) {
			description.Columns, err = s.reader.Describe(ctx, in, request.Key)
			return err
		})
	}
	return description, err
}

// visit opens a file for use, and fails if it changed meanwhile. With hash, it
// also sets the file's content hash.
func visit(ctx context.Context, from store, f *file, hash bool, use func(format.File) error) error {
	content, err := from.open(ctx, f.name)
	if err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	defer content.Close()
	in := format.File{Name: f.name, Size: f.size, Content: cancellable{ctx, content}}
	in.At, _ = content.(localFile)
	hasher := xxh3.New()
	if hash {
		in.Content = io.TeeReader(in.Content, hasher)
	}
	if err = use(in); err == nil && hash {
		_, err = io.Copy(io.Discard, in.Content)
		f.content = hasher.Sum128()
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	// A change also explains whatever else went wrong.
	if err = errors.Join(from.verify(*f), err); err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	return nil
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}
