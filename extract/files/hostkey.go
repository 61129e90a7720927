package files

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// hostTrust says which key an SFTP server must show.
type hostTrust struct {
	check ssh.HostKeyCallback
	// offers are the key algorithms to ask for, one list for each attempt. A
	// server has several keys and shows one, which may not be the one we know.
	offers [][]string
}

var everyKeyKind = [][]string{
	{ssh.KeyAlgoED25519},
	{ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521},
	{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSA},
}

type hostKeyError struct {
	shown  ssh.PublicKey
	reason string
}

func (e *hostKeyError) Error() string {
	return fmt.Sprintf("the server's key %s %s; if its owner confirms that key, set it as host_key under credentials",
		ssh.FingerprintSHA256(e.shown), e.reason)
}

func (s *sftpServer) trust() (hostTrust, error) {
	if s.credentials.HostKey != "" {
		return pinnedHost(s.credentials.HostKey)
	}
	path := s.credentials.KnownHosts
	if path == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return hostTrust{}, fmt.Errorf("set host_key or known_hosts under credentials: %w", err)
		}
		path = filepath.Join(home, ".ssh", "known_hosts")
	}
	known, err := knownhosts.New(path)
	if errors.Is(err, fs.ErrNotExist) && s.credentials.KnownHosts == "" {
		// No host is known, and the refusal shows the key to confirm.
		known, err = knownhosts.New()
	}
	if err != nil {
		return hostTrust{}, fmt.Errorf("read known_hosts: %w", err)
	}
	check := func(host string, remote net.Addr, key ssh.PublicKey) error {
		err := known(host, remote, key)
		if unknown, ok := errors.AsType[*knownhosts.KeyError](err); ok {
			if len(unknown.Want) > 0 {
				return &hostKeyError{key, "differs from the one in " + path}
			}
			return &hostKeyError{key, "is not in " + path}
		}
		if _, certified := key.(*ssh.Certificate); certified && err != nil {
			return &hostKeyError{key, "has a certificate that " + path + " does not vouch for"}
		}
		return err
	}
	return hostTrust{check, append([][]string{nil}, everyKeyKind...)}, nil
}

// pinnedHost takes a fingerprint, or a line of a .pub file or of ssh-keyscan.
func pinnedHost(hostKey string) (hostTrust, error) {
	want := strings.TrimRight(strings.TrimSpace(hostKey), "=")
	if !strings.HasPrefix(want, "SHA256:") {
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(hostKey))
		if err != nil {
			return hostTrust{}, errors.New(`host_key must be a public key, "ssh-ed25519 AAAA…", or a fingerprint, "SHA256:…"`)
		}
		want = ssh.FingerprintSHA256(key)
	}
	check := func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if ssh.FingerprintSHA256(key) != want {
			return &hostKeyError{key, "differs from host_key"}
		}
		return nil
	}
	return hostTrust{check, everyKeyKind}, nil
}
