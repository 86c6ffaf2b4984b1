package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/youmark/pkcs8"
)

// Identity is a certificate and its key.
type Identity struct {
	Cert, Key string // in PEM
	Pair      tls.Certificate

	t T
}

// NewAuthority makes a private certificate authority.
func NewAuthority(t T) *Identity {
	return (&Identity{t: t}).sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: Name("authority")}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Issue makes a certificate that serves a client called name, or a server at name or 127.0.0.1.
func (ca *Identity) Issue(name string, life time.Duration) *Identity {
	return ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(life),
		DNSNames: []string{name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
}

func (ca *Identity) sign(template *x509.Certificate) *Identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(ca.t, err)
	template.NotBefore = time.Now().Add(-time.Hour)
	parent, parentKey := ca.Pair.Leaf, ca.Pair.PrivateKey
	if parent == nil {
		parent, parentKey = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	require.NoError(ca.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(ca.t, err)
	id := &Identity{t: ca.t, Cert: PEM("CERTIFICATE", der), Key: PEM("PRIVATE KEY", keyDER)}
	id.Pair, err = tls.X509KeyPair([]byte(id.Cert), []byte(id.Key))
	require.NoError(ca.t, err)
	return id
}

// EncryptedKey returns the key as encrypted PKCS #8.
func (ca *Identity) EncryptedKey(password string) string {
	der, err := pkcs8.MarshalPrivateKey(ca.Pair.PrivateKey, []byte(password), nil)
	require.NoError(ca.t, err)
	return PEM("ENCRYPTED PRIVATE KEY", der)
}

// ServerTLS returns the settings of a server that the authority vouches for and whose clients it checks.
func (ca *Identity) ServerTLS(clients tls.ClientAuthType) *tls.Config {
	pool := x509.NewCertPool()
	pool.AddCert(ca.Pair.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{ca.Issue("server", time.Hour).Pair}, ClientAuth: clients, ClientCAs: pool, RootCAs: pool}
}

// PEM encodes one block.
func PEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// Mount returns the path of a new file, which is a symbolic link as in a Kubernetes secret.
func Mount(t T, contents string) string {
	path := filepath.Join(t.TempDir(), "mounted")
	Swap(t, path, contents)
	return path
}

// Swap points a mounted file at new contents in one step.
func Swap(t T, path, contents string) {
	target := path + Name("")
	require.NoError(t, os.WriteFile(target, []byte(contents), 0o600))
	require.NoError(t, os.Symlink(target, target+".link"))
	require.NoError(t, os.Rename(target+".link", path))
}
