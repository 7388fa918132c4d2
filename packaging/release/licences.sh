#!/bin/sh
# licences.sh PACKAGE prints the licences and notices of all that is linked into a Go program.
set -eu

show() {
	printf '%s\n%s\n\n' "$1" "$(echo "$1" | tr -c '\n' =)"
	cat "$2"
	printf '\n\n'
}

show "Go $(go env GOVERSION)" "$(go env GOROOT)/LICENSE"

packages=$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}|{{.Dir}}|{{$.Dir}}{{end}}{{end}}' "$1")
# A package's terms are in its own folder, or in one above it within its module.
files=$(echo "$packages" | while IFS='|' read -r module root folder; do
	found=
	while [ "${#folder}" -ge "${#root}" ]; do
		for file in "$folder"/LICEN[CS]E* "$folder"/COPYING* "$folder"/NOTICE* "$folder"/PATENTS; do
			[ -f "$file" ] && found=yes && echo "$module${file#"$root"}|$file"
		done
		folder=${folder%/*}
	done
	[ -n "$found" ] || { echo "$module has no licence file" >&2; exit 1; }
done)
echo "$files" | LC_ALL=C sort -u | while IFS='|' read -r title file; do show "$title" "$file"; done
