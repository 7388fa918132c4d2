#!/bin/sh
# forker.sh NAME is a worker whose job runs in a child, and says what happens to it
# in /srv/NAME.said. Once it is asked to exit, the job lasts until /srv/finish exists.
say() { echo "$1" >>"/srv/$name.said"; }
name=$1
asked=/run/$name.asked
rm -f "$asked"

trap 'say TERM; touch "$asked"' TERM
trap 'say QUIT; touch "$asked"' QUIT
trap 'say TSTP' TSTP
(
	trap 'say dropped; exit' TERM HUP
	say started
	until [ -e "$asked" ] && [ -e /srv/finish ]; do
		sleep 0.2
	done
	say finished
) &
until wait; do :; done
