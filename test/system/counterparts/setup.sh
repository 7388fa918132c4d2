#!/bin/sh
# setup.sh DIR installs the counterparts that DIR does not have yet, and links them
# into DIR/bin. It needs Go and micromamba on PATH, and no root.
set -eu
tools=$1
mkdir -p "$tools/bin"

# install PROGRAM VERSION COMMAND... has COMMAND fill $prefix, once for each version.
install() {
	program=$1 prefix=$tools/$1-$2
	shift 2
	if [ ! -e "$prefix/complete" ]; then
		rm -rf "$prefix"
		"$@"
		touch "$prefix/complete"
	fi
	ln -sf "$prefix/bin/$program" "$tools/bin/"
}

from_conda() {
	micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

from_go() {
	GOBIN=$prefix/bin go install "$1"
}

awscli=2.36.47 mock=v1.13.0 moto=5.1.22 minio=2025.01.20.14.49.07
install ec2-metadata-mock $mock from_go github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock@$mock
install moto_server $moto from_conda python=3.12 moto=$moto flask flask-cors
install minio $minio from_conda minio-server=$minio
install aws $awscli from_conda awscli=$awscli
