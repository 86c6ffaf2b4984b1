package config

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
)

var (
	pemMarker   = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)`)
	indentation = regexp.MustCompile(`(?m)^[ \t]+`)
)

// pemBlocks returns the blocks whose type ends in kind. It also reads PEM that was
// indented, or whose line breaks became spaces in a web form.
func pemBlocks(secret Secret, kind string) []*pem.Block {
	text := pemMarker.ReplaceAllString(strings.ReplaceAll(secret.Reveal(), "\r", ""), "\n$1\n")
	text = strings.ReplaceAll(indentation.ReplaceAllString(text, ""), "-----\n\n", "-----\n")
	var blocks []*pem.Block
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, kind) {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

func missingPEM(secret Secret, what string) error {
	if strings.HasSuffix(secret.name, "_FILE") {
		return fmt.Errorf("the file holds no %s in PEM; convert a DER, JKS or PKCS #12 file with openssl or keytool", what)
	}
	return fmt.Errorf("holds no %s in PEM; a path goes in %s_FILE", what, secret.name)
}

func certificatesIn(secret Secret) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	for _, block := range pemBlocks(secret, "CERTIFICATE") {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("holds a certificate that cannot be read: %w", err)
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		return nil, missingPEM(secret, "certificate")
	}
	return certificates, nil
}

// ParseAuthorities adds the certificates now in ca to pool, which may be nil.
// With ca unset it returns pool as it is.
func ParseAuthorities(ca Secret, pool *x509.CertPool) (*x509.CertPool, error) {
	if !ca.IsSet() {
		return pool, nil
	}
	certificates, err := certificatesIn(ca)
	if pool == nil {
		pool = x509.NewCertPool()
	}
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool, err
}

// KeyPair returns the client certificate as it is now, or an error and the variable at fault.
func (t TLS) KeyPair() (pair tls.Certificate, variable string, err error) {
	certificates, err := certificatesIn(t.Cert)
	if err != nil {
		return pair, t.Cert.name, err
	}
	keys := pemBlocks(t.Key, "PRIVATE KEY")
	if len(keys) == 0 {
		return pair, t.Key.name, missingPEM(t.Key, "private key")
	}
	key, err := decryptKey(keys[0], t.KeyPassword)
	if err != nil {
		return pair, t.Prefix + "KEY_PASSWORD", err
	}
	var chain []byte
	for _, certificate := range certificates {
		chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	if pair, err = tls.X509KeyPair(chain, pem.EncodeToMemory(key)); err != nil {
		return pair, t.Key.name, fmt.Errorf("is not the key of the first certificate in %s: %w", t.Cert.name, err)
	}
	return pair, "", nil
}

// decryptKey opens both encrypted forms: PKCS #8, and OpenSSL's with a DEK-Info header.
func decryptKey(key *pem.Block, password Secret) (plain *pem.Block, err error) {
	legacy := key.Headers["DEK-Info"] != ""
	if !legacy && key.Type != "ENCRYPTED PRIVATE KEY" {
		return key, nil
	}
	if !password.IsSet() {
		return nil, errors.New("required, since the key is encrypted")
	}
	wrong := errors.New("does not open the key: it is wrong, or the cipher is too old (`openssl pkcs8 -topk8 -v2 aes256` converts the key)")
	defer func() {
		if recover() != nil { // pkcs8 does not check a damaged key's length
			plain, err = nil, wrong
		}
	}()
	var der []byte
	if legacy {
		der, err = x509.DecryptPEMBlock(key, []byte(password.Reveal())) //nolint:staticcheck // `openssl rsa -traditional` writes this form
	} else if parsed, failure := pkcs8.ParsePKCS8PrivateKey(key.Bytes, []byte(password.Reveal())); failure == nil {
		der, err = x509.MarshalPKCS8PrivateKey(parsed)
	}
	if err != nil || der == nil {
		return nil, wrong
	}
	return &pem.Block{Type: "PRIVATE KEY", Bytes: der}, nil
}
