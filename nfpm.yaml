# make package sets the variables and fills the stage.
name: lastcall
version: ${VERSION}
version_schema: none
release: 1
arch: ${ARCH}
platform: linux
section: admin
maintainer: The lastcall project
description: |-
  Protects jobs on an EC2 instance, and drains it in time
  lastcall keeps Auto Scaling from taking an instance while it works, and gets
  the work off it when a Spot notice, scale-in or shutdown says it has to go.
depends: [systemd]

# Nothing of the builder gets in: not its name, nor its umask.
rpm:
  buildhost: localhost
  signature: {key_file: "${SIGNING_KEY}"}
deb:
  signature: {key_file: "${SIGNING_KEY}"}

contents:
  - {src: "${STAGE}/${ARCH}/lastcall", dst: /usr/bin/lastcall, expand: true, file_info: {mode: 0o755}}
  - {src: systemd/*.service, dst: /usr/lib/systemd/system/, file_info: &readable {mode: 0o644}}
  - {src: systemd/lastcall.sysusers, dst: /usr/lib/sysusers.d/lastcall.conf, file_info: *readable}

  # Root's alone: a webhook's URL and a step's env are secrets.
  - {type: dir, dst: /etc/lastcall}
  - {type: dir, dst: /etc/lastcall/conf.d, file_info: {mode: 0o700}}
  - {type: config|noreplace, src: packaging/config.yaml, dst: /etc/lastcall/config.yaml, file_info: {mode: 0o600}}

  - {type: dir, dst: /usr/share/licenses/lastcall}
  - {src: "${STAGE}/share/licenses/lastcall/THIRD-PARTY", dst: /usr/share/licenses/lastcall/, expand: true, file_info: *readable}
  - {type: dir, dst: /usr/share/doc/lastcall}
  - {src: docs/*.md, dst: /usr/share/doc/lastcall/, file_info: *readable}
  - {type: dir, dst: /usr/share/doc/lastcall/recipes}
  - {src: docs/recipes/*.md, dst: /usr/share/doc/lastcall/recipes/, file_info: *readable}
  - {src: "${STAGE}/share/man/man1/*", dst: /usr/share/man/man1/, expand: true, file_info: *readable}
  - {src: "${STAGE}/share/bash-completion/completions/lastcall", dst: /usr/share/bash-completion/completions/, expand: true, file_info: *readable}
  - {src: "${STAGE}/share/fish/vendor_completions.d/lastcall.fish", dst: /usr/share/fish/vendor_completions.d/, expand: true, file_info: *readable}
  - {src: "${STAGE}/share/zsh/site-functions/_lastcall", dst: /usr/share/zsh/vendor-completions/, expand: true, packager: deb, file_info: *readable}
  - {src: "${STAGE}/share/zsh/site-functions/_lastcall", dst: /usr/share/zsh/site-functions/, expand: true, packager: rpm, file_info: *readable}

scripts:
  postinstall: packaging/scripts/postinstall.sh
  preremove: packaging/scripts/preremove.sh
  postremove: packaging/scripts/postremove.sh
