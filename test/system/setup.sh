#!/bin/sh
# setup.sh DIR installs what the system tests need and DIR does not have yet. It
# is for Debian or Ubuntu, with micromamba on PATH.
set -eu
tools=$1

if [ "$(id -u)" != 0 ]; then
	echo "The system tests boot containers, and need root." >&2
	exit 1
fi
mkdir -p "$tools/bin"
cd "$tools"

apt_update() {
	[ -n "${updated-}" ] || apt-get update -qq
	updated=yes
}

# from_apt PROGRAM PACKAGE
from_apt() {
	command -v "$1" >/dev/null && return
	apt_update
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$2"
}

# from_conda PROGRAM PACKAGE... links bin/PROGRAM to an environment of its own.
from_conda() {
	program=$1
	shift
	[ -e "bin/$program" ] && return
	rm -rf "conda/$program"
	micromamba create --quiet --yes --prefix "$tools/conda/$program" --override-channels --channel conda-forge "$@"
	ln -sf "$tools/conda/$program/bin/$program" bin/
}

from_apt systemd-nspawn systemd-container
from_apt mmdebstrap mmdebstrap
from_apt ip iproute2
from_apt shellcheck shellcheck
from_apt gpg gpg
from_apt gpg-agent gpg-agent
from_apt gpgv gpgv
from_apt ar binutils
from_apt curl curl
from_conda packer packer=1.15
from_conda tofu opentofu=1.11 terraform-provider-aws=6

# Unpacked, as installing the package would start a Prometheus server.
if [ ! -e bin/promtool ]; then
	apt_update
	apt-get download -qq -o APT::Sandbox::User=root prometheus
	dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=2 ./usr/bin/promtool
	rm prometheus_*.deb
fi

# The containers' disk. A test that needs one of its servers enables that.
packages=systemd,systemd-sysv,dbus,procps,rpm,curl,redis-server,python3-rq,celery,python3-redis,ruby-sidekiq,gunicorn,nginx
if [ "$(cat rootfs.packages 2>/dev/null)" != "$packages" ]; then
	rm -rf rootfs.new
	unshare --mount mmdebstrap --quiet --mode=root --variant=apt --include="$packages" bookworm rootfs.new
	systemctl --quiet --root=rootfs.new disable redis-server.service nginx.service
	rm -rf rootfs
	mv rootfs.new rootfs
	echo "$packages" >rootfs.packages
fi
