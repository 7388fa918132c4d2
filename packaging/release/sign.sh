#!/bin/sh
# sign.sh KEY DIR signs DIR/SHA256SUMS with the private key in the file KEY. It also makes DIR
# an apt repository, since apt checks the signature of an index and not that of a deb.
set -eu
GNUPGHOME=$(mktemp -d)
export GNUPGHOME
trap 'gpgconf --kill gpg-agent; rm -rf "$GNUPGHOME"' EXIT

sign() { printf %s "${NFPM_PASSPHRASE-}" | gpg --batch --yes --quiet --pinentry-mode loopback --passphrase-fd 0 --armor "$@"; }
sum() { sha256sum "$1" | cut -d ' ' -f 1; }

gpg --batch --quiet --import "$1"
cd "$2"
gpg --armor --export >lastcall.asc
sign --detach-sign SHA256SUMS

for deb in *.deb; do
	ar p "$deb" control.tar.gz | tar -xzO ./control
	printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$deb" "$(wc -c <"$deb")" "$(sum "$deb")"
done >Packages
printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru -d "@$SOURCE_DATE_EPOCH")" "$(sum Packages)" "$(wc -c <Packages)" >"$GNUPGHOME/Release"
sign --clearsign --output InRelease "$GNUPGHOME/Release"
