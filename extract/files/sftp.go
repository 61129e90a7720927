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
	"golang.org/x/crypto/ssh"
)

const sftpLoginTimeout = 30 * time.Second

type sftpServer struct {
	address, user, root string
	credentials         Credentials
	auth                []ssh.AuthMethod
}

func newSFTPServer(rawURL string, c Credentials) (*sftpServer, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Hostname() == "" || u.User.Username() == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("an SFTP url is sftp://USER@HOST:PORT/FOLDER, with the password or private_key under credentials")
	}
	s := &sftpServer{
		address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "22")),
		user:    u.User.Username(), root: cmp.Or(u.Path, "."), credentials: c,
	}
	if strings.HasPrefix(s.root+"/", "/~/") {
		s.root = "." + s.root[len("/~"):]
	}
	if c.PrivateKey != "" {
		signer, err := ssh.ParsePrivateKey([]byte(c.PrivateKey))
		if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked && c.Passphrase != "" {
			signer, err = ssh.ParsePrivateKeyWithPassphrase([]byte(c.PrivateKey), []byte(c.Passphrase))
		}
		if err != nil {
			return nil, fmt.Errorf("private_key must be the content of a key file, with its passphrase if it has one: %w", err)
		}
		s.auth = append(s.auth, ssh.PublicKeys(signer))
	}
	inURL, _ := u.User.Password()
	if password := cmp.Or(c.Password, inURL); password != "" {
		// Many servers take a password only as the answer to a prompt.
		s.auth = append(s.auth, ssh.Password(password), ssh.KeyboardInteractive(
			func(_, _ string, questions []string, _ []bool) ([]string, error) {
				answers := make([]string, len(questions))
				if len(answers) > 0 {
					answers[0] = password
				}
				return answers, nil
			}))
	}
	if len(s.auth) == 0 {
		return nil, errors.New("an SFTP source needs a password or a private_key under credentials")
	}
	if c.HostKey != "" {
		if _, err := pinnedHost(c.HostKey); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *sftpServer) connect(ctx context.Context) (store, error) {
	trust, err := s.trust()
	if err != nil {
		return nil, err
	}
	var first error
	for _, algorithms := range trust.offers {
		from, err := s.login(ctx, &ssh.ClientConfig{
			User: s.user, Auth: s.auth, HostKeyCallback: trust.check, HostKeyAlgorithms: algorithms,
		})
		if err == nil {
			return from, nil
		}
		_, mismatch := errors.AsType[*hostKeyError](err)
		_, notOffered := errors.AsType[*ssh.AlgorithmNegotiationError](err)
		if !mismatch && !notOffered {
			first = err
			break
		}
		if _, named := errors.AsType[*hostKeyError](first); !named {
			first = err
		}
	}
	return nil, fmt.Errorf("connect to sftp://%s@%s: %w", s.user, s.address, cmp.Or(ctx.Err(), first))
}

func (s *sftpServer) login(ctx context.Context, config *ssh.ClientConfig) (_ store, err error) {
	conn, err := (&net.Dialer{Timeout: sftpLoginTimeout}).DialContext(ctx, "tcp", s.address)
	if err != nil {
		return nil, err
	}
	// Neither library takes a context, but both give up on a closed connection.
	from := &sftpStore{conn: conn, root: s.root, stop: context.AfterFunc(ctx, func() { conn.Close() })}
	defer func() {
		if err != nil {
			from.Close()
		}
	}()
	if err := conn.SetDeadline(time.Now().Add(sftpLoginTimeout)); err != nil {
		return nil, err
	}
	session, channels, requests, err := ssh.NewClientConn(conn, s.address, config)
	if err != nil {
		return nil, err
	}
	if from.client, err = sftp.NewClient(ssh.NewClient(session, channels, requests)); err != nil {
		return nil, err
	}
	from.tree = tree{from, from.file}
	return from, conn.SetDeadline(time.Time{})
}

// sftpStore is also the fs.FS that its tree walks.
type sftpStore struct {
	tree
	conn   net.Conn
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
