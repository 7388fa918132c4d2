#!/bin/sh
# container.sh BASE DIR ARG... runs systemd-nspawn with ARGs on BASE, overlaid
# with DIR/changes. The caller provides new mount, pid and cgroup namespaces.
set -eu
base=$1 dir=$2
shift 2

mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mount -t overlay overlay -o "lowerdir=$base,upperdir=$dir/changes,workdir=$dir/work" "$dir/root"
exec systemd-nspawn --quiet --register=no --keep-unit --link-journal=no --resolv-conf=off \
	--timezone=off --console=pipe --directory="$dir/root" "$@"
