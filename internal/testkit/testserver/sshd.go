package testserver

import (
	"bufio"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

// SSHServer is an OpenSSH server on loopback, with SFTP and port forwarding.
type SSHServer struct {
	Address, User string
	// PrivateKey is the content of the key file that logs User in.
	PrivateKey string
	// HostKeys has an Ed25519, an RSA and an ECDSA key, in that order.
	HostKeys []ssh.PublicKey
}

// HostKey returns one of HostKeys as a line of a .pub file.
func (s SSHServer) HostKey(i int) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(s.HostKeys[i])))
}

// SSH starts OpenSSH for one test. Settings are lines of sshd_config, and win
// over those made here.
func SSH(t testing.TB, settings ...string) SSHServer {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cache, err := os.UserCacheDir()
	check(err)
	program := filepath.Join(cache, "waybill-test-servers", "openssh", "bin", "sshd")
	if _, err := os.Stat(program); err != nil {
		missing(t, "no OpenSSH server: run scripts/test-servers install openssh")
	}
	me, err := user.Current()
	check(err)
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		check(os.WriteFile(path, content, 0o600))
		return path
	}
	encode := func(key crypto.Signer, err error) ([]byte, ssh.PublicKey) {
		check(err)
		block, err := ssh.MarshalPrivateKey(key, "")
		check(err)
		public, err := ssh.NewPublicKey(key.Public())
		check(err)
		return pem.EncodeToMemory(block), public
	}
	newEd25519 := func() (crypto.Signer, error) {
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return key, err
	}

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(err)
	check(listener.Close())
	userKey, authorized := encode(newEd25519())
	s := SSHServer{Address: listener.Addr().String(), User: me.Username, PrivateKey: string(userKey)}
	addHostKey := func(private []byte, public ssh.PublicKey) {
		settings, s.HostKeys = append(settings, "HostKey "+write(public.Type(), private)), append(s.HostKeys, public)
	}
	addHostKey(encode(newEd25519()))
	addHostKey(encode(rsa.GenerateKey(rand.Reader, 2048)))
	addHostKey(encode(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))
	settings = append(settings, "ListenAddress "+s.Address, "AuthorizedKeysFile "+write("authorized_keys", ssh.MarshalAuthorizedKey(authorized)),
		"AuthenticationMethods publickey", "StrictModes no", "PidFile none", "Subsystem sftp internal-sftp")

	server := exec.CommandContext(t.Context(), program, "-D", "-e", "-f", write("sshd_config", []byte(strings.Join(settings, "\n")+"\n")))
	log, err := server.StderrPipe()
	check(err)
	check(server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The test's end kills it.
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if said = append(said, lines.Text()); strings.Contains(lines.Text(), "Server listening") {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return s
		}
	}
	check(fmt.Errorf("sshd did not start: %s", strings.Join(said, "; ")))
	return s
}
