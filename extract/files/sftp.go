package files

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/pkg/sftp"

	"github.com/waybill/waybill/internal/outbound/sshclient"
)

// sftpStartTimeout bounds the start of SFTP after the login.
const sftpStartTimeout = 30 * time.Second

type sftpServer struct {
	*sshclient.Server
	name, root string
}

func newSFTPServer(o Options) (*sftpServer, error) {
	u, err := url.Parse(o.URL)
	if err != nil || u.Hostname() == "" || u.User.Username() == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("an SFTP url is sftp://USER@HOST:PORT/FOLDER, with the password or private_key under credentials")
	}
	address, c := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "22")), o.Credentials
	s := &sftpServer{name: "sftp://" + u.User.Username() + "@" + address, root: cmp.Or(u.Path, ".")}
	if strings.HasPrefix(s.root+"/", "/~/") {
		s.root = "." + s.root[len("/~"):]
	}
	inURL, _ := u.User.Password()
	login := sshclient.Options{
		Address: address, User: u.User.Username(), Password: cmp.Or(c.Password, inURL), PrivateKey: c.PrivateKey, Passphrase: c.Passphrase,
		HostKey: c.HostKey, KnownHosts: c.KnownHosts, Untrusted: o.Untrusted,
	}
	if o.Dialer != nil {
		login.Dial = o.Dialer.DialContext
	}
	if s.Server, err = sshclient.New(login); err != nil {
		return nil, fmt.Errorf("under credentials: %w", err)
	}
	return s, nil
}

func (s *sftpServer) connect(ctx context.Context) (store, error) {
	conn, err := s.Connect(ctx)
	if errors.As(err, new(*sshclient.HostKeyError)) {
		return nil, fmt.Errorf("connect to %s: %w under credentials", s.name, err)
	} else if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", s.name, err)
	}
	// The library takes no context, but gives up on a closed connection.
	from := &sftpStore{conn: conn, root: s.root, stop: context.AfterFunc(ctx, func() { conn.Close() })}
	slow := time.AfterFunc(sftpStartTimeout, func() { conn.Close() })
	defer slow.Stop()
	if from.client, err = sftp.NewClient(conn); err != nil {
		from.Close()
		return nil, fmt.Errorf("start SFTP on %s: %w", s.name, cmp.Or(ctx.Err(), err))
	}
	from.tree = tree{from, from.file}
	return from, nil
}

// sftpStore is also the fs.FS that its tree walks.
type sftpStore struct {
	tree
	conn   io.Closer
	client *sftp.Client
	root   string
	stop   func() bool
}

func (s *sftpStore) Open(name string) (fs.File, error) {
	return s.client.Open(path.Join(s.root, name))
}

func (s *sftpStore) Stat(name string) (fs.FileInfo, error) {
	info, err := s.client.Stat(path.Join(s.root, name))
	if err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path.Join(s.root, name), Err: err}
	}
	return info, nil
}

func (s *sftpStore) ReadDir(name string) ([]fs.DirEntry, error) {
	infos, err := s.client.ReadDir(path.Join(s.root, name))
	if err != nil {
		return nil, &fs.PathError{Op: "list", Path: path.Join(s.root, name), Err: err}
	}
	entries := make([]fs.DirEntry, len(infos))
	for i, info := range infos {
		entries[i] = fs.FileInfoToDirEntry(info)
	}
	return entries, nil
}

func (s *sftpStore) file(name string) (file, fs.FileMode, error) {
	info, err := s.Stat(name)
	if err != nil {
		return file{}, 0, err
	}
	return file{name: name, size: info.Size(), version: fmt.Sprint(info.ModTime().Unix()), written: info.ModTime()}, info.Mode(), nil
}

func (s *sftpStore) open(_ context.Context, name string) (io.ReadCloser, error) {
	f, err := s.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := s.Stat(name)
	if err != nil {
		f.Close()
		return nil, err
	}
	// The client sends a large read as many requests at once.
	return &sftpFile{bufio.NewReaderSize(f, 1<<20), f, info.Size()}, nil
}

func (s *sftpStore) Close() error {
	s.stop()
	return s.conn.Close()
}

// sftpFile counts what is left, since the client can report a lost
// connection or a server's short answer as the end of the file.
type sftpFile struct {
	buffered io.Reader
	io.Closer
	left int64
}

func (f *sftpFile) Read(p []byte) (int, error) {
	n, err := f.buffered.Read(p)
	if f.left -= int64(n); errors.Is(err, io.EOF) && f.left > 0 {
		err = fmt.Errorf("the server stopped %d bytes before the end; extract again", f.left)
	}
	return n, err
}
