#!/bin/sh
# A workload that says what happens to it, in the journal and in /srv/said. After
# a signal it works on until /srv/finish exists.
say() { echo "worker: $1" && echo "$1" >>/srv/said; }

leave() {
	leaving=yes
	[ -z "${NOTIFY_SOCKET-}" ] || systemd-notify STOPPING=1
	say "$1"
}

trap 'leave TERM' TERM
trap 'leave QUIT' QUIT
say started
until [ -n "${leaving-}" ] && [ -e /srv/finish ]; do
	sleep 0.05
done
say finished
