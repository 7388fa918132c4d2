//go:build system

package counterparts

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/test/rig"
)

// newMinIOWithTLS gives the server a certificate from a new CA, which it leaves in ca.pem.
func newMinIOWithTLS(t *testing.T) *minio {
	r := rig.New(t)
	write := func(name, kind string, der []byte) {
		r.WriteFile(name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	serverKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	issue := func(name string, cert, issuer *x509.Certificate, key *ecdsa.PrivateKey) *x509.Certificate {
		cert.Subject, cert.NotAfter = pkix.Name{CommonName: name}, time.Now().Add(time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, cert, cmp.Or(issuer, cert), key.Public(), caKey)
		must(t, err)
		write(name, "CERTIFICATE", der)
		cert, err = x509.ParseCertificate(der)
		must(t, err)
		return cert
	}
	ca := issue("ca.pem", &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}, nil, caKey)
	issue("certs/public.crt", &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, ca, serverKey)
	der, err := x509.MarshalPKCS8PrivateKey(serverKey)
	must(t, err)
	write("certs/private.key", "PRIVATE KEY", der)

	trusted := x509.NewCertPool()
	trusted.AddCert(ca)
	return newMinIO(t, r, "https", &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}}})
}

func TestMinIOGetsEveryByteOverTLS(t *testing.T) {
	t.Parallel()
	m := newMinIOWithTLS(t)
	m.Env = append(m.Env, "AWS_CA_BUNDLE="+m.Path("ca.pem"))
	m.expectLogsToArrive()
}

func TestAServerFromAnUnknownCAGetsNothing(t *testing.T) {
	t.Parallel()
	newMinIOWithTLS(t).expectDrainToFailWith("unknown authority")
}
