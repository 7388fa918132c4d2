version: "2"
run:
  # The suites behind tags are linted like everything else.
  build-tags: [system, bench]
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # A folder imports only from the floors below its own: see docs/architecture.md.
    depguard:
      rules:
        internal:
          list-mode: lax
          files: ['${base-path}/internal/**', '!$test']
          allow: [github.com/lastcalld/lastcall/internal]
          deny: &ours
            - {pkg: github.com/lastcalld/lastcall, desc: it is on the same or a higher floor}
        api:
          list-mode: strict
          files: ['${base-path}/agent/api/**', '!$test']
          allow: [$gostd]
        cloud:
          list-mode: lax
          files: ['${base-path}/cloud/**', '!$test']
          allow:
            - github.com/lastcalld/lastcall/cloud
            - github.com/lastcalld/lastcall/agent/api
            - github.com/lastcalld/lastcall/internal
          deny: *ours
        hooks:
          list-mode: lax
          files: ['${base-path}/hooks/**', '!$test']
          allow:
            - github.com/lastcalld/lastcall/hooks
            - github.com/lastcalld/lastcall/cloud
            - github.com/lastcalld/lastcall/agent/api
            - github.com/lastcalld/lastcall/internal
          deny: *ours
        systemd:
          list-mode: lax
          files: ['${base-path}/systemd/**', '!$test']
          allow:
            - github.com/lastcalld/lastcall/systemd
            - github.com/lastcalld/lastcall/cloud
            - github.com/lastcalld/lastcall/agent/api
            - github.com/lastcalld/lastcall/internal
          deny: *ours
        fake:
          list-mode: lax
          files: ['${base-path}/fake/**', '!$test']
          allow:
            - github.com/lastcalld/lastcall/fake
            - github.com/lastcalld/lastcall/cloud
            - github.com/lastcalld/lastcall/agent/api
            - github.com/lastcalld/lastcall/internal
          deny: *ours
        drain:
          list-mode: lax
          files: ['${base-path}/drain/**', '!$test']
          allow:
            - github.com/lastcalld/lastcall/drain
            - github.com/lastcalld/lastcall/hooks
            - github.com/lastcalld/lastcall/systemd
            - github.com/lastcalld/lastcall/fake
            - github.com/lastcalld/lastcall/cloud
            - github.com/lastcalld/lastcall/agent/api
            - github.com/lastcalld/lastcall/internal
          deny: *ours
        agent:
          list-mode: lax
          files: ['${base-path}/agent/**', '!$test']
          deny:
            - {pkg: github.com/lastcalld/lastcall/cmd, desc: it is on a higher floor}
            - {pkg: github.com/lastcalld/lastcall/test, desc: it is on a higher floor}
        cmd:
          list-mode: lax
          files: ['${base-path}/cmd/**', '!$test']
          deny:
            - {pkg: github.com/lastcalld/lastcall/test, desc: it is on a higher floor}
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/lastcalld/lastcall]
