//go:build system

package system

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestPackagesAreTheSameWhoeverBuildsThem(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	again := runMake("deb-and-rpm-"+runtime.GOARCH, "VERSION="+version, "DIST="+dir+"/dist", "STAGE="+dir+"/stage")
	elsewhere := exec.Command("unshare", append([]string{"--uts", "sh", "-ec", `umask 077; hostname elsewhere; exec "$@"`, "-"}, again.Args...)...)
	elsewhere.Env = append(os.Environ(), "TZ=Asia/Tokyo")
	output(t, elsewhere)
	output(t, exec.Command("diff", "--recursive", dir+"/dist", filepath.Join(built, version)))
}

func TestPackagesCarryTheLicenceOfEveryModuleInTheBinary(t *testing.T) {
	m := installed(t, deb)
	licences := m.offline("cat /usr/share/licenses/lastcall/THIRD-PARTY")
	wantIn(t, licences, "Go "+runtime.Version(), "Apache License")
	for line := range strings.Lines(output(t, exec.Command("go", "version", "-m", m.onDisk("/usr/bin/lastcall")))) {
		if words := strings.Fields(line); words[0] == "dep" {
			wantIn(t, licences, words[1]+"@"+words[2]+"/")
		}
	}
}

func TestSignedPackagesPassRpmAndAptAndChangedOnesDoNot(t *testing.T) {
	m := newMachine(t, format{})
	keys, dist := t.TempDir(), m.onDisk("/dist")
	withoutNetwork(t, keys, `export GNUPGHOME=$PWD; chmod 700 .; trap 'gpgconf --kill gpg-agent' EXIT
		gpg="gpg --batch --pinentry-mode loopback --passphrase secret"
		$gpg --quick-generate-key 'Throwaway key' rsa2048 sign; $gpg --armor --export-secret-keys >key.asc`)
	build := runMake("deb-and-rpm-"+runtime.GOARCH, "checksums", "VERSION="+version, "DIST="+dist, "STAGE="+keys+"/stage", "SIGNING_KEY="+keys+"/key.asc")
	build.Env = append(os.Environ(), "NFPM_PASSPHRASE=secret")
	output(t, build)

	withoutNetwork(t, dist, `gpg --homedir '`+keys+`' --dearmor <lastcall.asc >'`+keys+`/public.gpg'
		gpgv --keyring '`+keys+`/public.gpg' SHA256SUMS.asc SHA256SUMS; sha256sum --check SHA256SUMS
		ar p *.deb debian-binary control.tar.gz data.tar.gz >'`+keys+`/signed'; ar p *.deb _gpgorigin | gpgv --keyring '`+keys+`/public.gpg' - '`+keys+`/signed'`)
	wantIn(t, m.offline("rpm -K /dist/*.rpm || true"), "NOT OK")
	wantIn(t, m.offline("rpm --import /dist/lastcall.asc; rpm -K /dist/*.rpm"), "digests signatures OK")

	const install = "apt-get -o APT::Sandbox::User=root update && apt-get -o APT::Sandbox::User=root install --yes --reinstall lastcall"
	m.write("/etc/apt/sources.list", "deb [signed-by=/dist/lastcall.asc] copy:/dist ./")
	wantIn(t, m.offline(install+" && lastcall version"), "lastcall "+version)
	wantIn(t, m.offline("apt-get clean; printf xx | dd of=$(echo /dist/*.deb) bs=1 seek=9999 conv=notrunc; "+install+" 2>&1 || true"), "Hash Sum mismatch")
}
