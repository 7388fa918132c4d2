#!/bin/sh
# dpkg passes "remove", and rpm the number of versions that will be left.
# Anything else is an upgrade, which the daemon runs through.
set -e

case "$1" in
remove) ;; # stays enabled until a purge, as a reinstall looks like an upgrade
0) systemctl --quiet disable lastcall.service ;;
*) exit 0 ;;
esac

if [ -d /run/systemd/system ]; then
	systemctl stop lastcall-shutdown.service lastcall.service || true
	# Through systemd, which reads the environment file as it does for the daemon. The
	# output goes to the journal: SELinux may not let a package script pass its own on.
	systemd-run --quiet --wait --collect --property=SyslogIdentifier=lastcall \
		--property=EnvironmentFile=-/etc/lastcall/environment --property=RuntimeMaxSec=60 \
		/usr/bin/lastcall release ||
		echo "lastcall: warning: this instance may still be protected from scale-in;" \
			"journalctl -t lastcall says why. Clear it with aws autoscaling set-instance-protection --no-protected-from-scale-in" >&2
fi
