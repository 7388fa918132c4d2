# Packages, installing without them, and the tests under real systemd.

# v1.2.3 gives 1.2.3, and a later commit 1.2.3+4.gabcdef0, which both deb and rpm sort after it.
# With no tag it is the changelog's first version, as 1.2.3~400.gabcdef0, which sorts before that.
ifndef VERSION
VERSION := $(shell { git describe --tags --abbrev=7 --match 'v[0-9]*' || \
	echo "$$(grep -m1 -oP '^.. \K[0-9]+\.[0-9.]+' CHANGELOG.md)-$$(git rev-list --count HEAD).g$$(git rev-parse --short=7 HEAD)"; } 2>/dev/null | \
	sed -E 's/^v//; s/-([0-9]*)-g/+\1.g/; s/-/~/g')
endif
# Every time in a package is the commit's, so that a build can be repeated to the byte.
ifndef SOURCE_DATE_EPOCH
SOURCE_DATE_EPOCH := $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
endif
export SOURCE_DATE_EPOCH
# A file with a private OpenPGP key. NFPM_PASSPHRASE opens it, if it has a passphrase.
export SIGNING_KEY ?=
ARCHES        ?= amd64 arm64
DIST          ?= dist
STAGE         ?= bin/stage
PREFIX        ?= /usr/local
RELEASE_FLAGS ?= -trimpath
TOOLS         := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lastcall
NFPM_VERSION  := v2.48.0
NFPM          := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm

go_sources   := go.mod go.sum $(shell find . -name '*.go' ! -name '*_test.go')
release_build = CGO_ENABLED=0 GOOS=linux go build $(RELEASE_FLAGS) -ldflags '-s -w -X github.com/lastcalld/lastcall/cmd/cli.version=$(VERSION)'

.PHONY: package checksums clean-dist stage install test-system

package: $(ARCHES:%=deb-and-rpm-%) $(ARCHES:%=lambda-%) ## Build the debs, rpms and Lambda zips in dist/
	$(MAKE) checksums

checksums:
	cd $(DIST) && find . -maxdepth 1 -regex '.*\.\(deb\|rpm\|zip\)' -printf '%f\n' | LC_ALL=C sort | xargs sha256sum >SHA256SUMS
	$(if $(SIGNING_KEY),packaging/release/sign.sh '$(SIGNING_KEY)' $(DIST))

clean-dist:
	mkdir -p $(DIST) && cd $(DIST) && rm -f lastcall*.deb lastcall*.rpm termination-policy*.zip SHA256SUMS* lastcall.asc Packages InRelease

deb-and-rpm-%: clean-dist $(STAGE)/share $(NFPM)
	GOARCH=$* $(release_build) -o $(STAGE)/$*/lastcall ./cmd/lastcall
	for format in deb rpm; do \
		ARCH=$* VERSION=$(VERSION) STAGE=$(STAGE) $(NFPM) package --packager $$format --target $(DIST) || exit; \
	done

lambda-%: clean-dist
	GOARCH=$* $(release_build) -tags lambda.norpc -o $(STAGE)/$*/bootstrap ./cmd/termination-policy
	packaging/release/licences.sh ./cmd/termination-policy >$(STAGE)/$*/THIRD-PARTY
	go build -o $(STAGE)/$*/zip github.com/aws/aws-lambda-go/cmd/build-lambda-zip
	cd $(STAGE)/$* && ./zip -o $(abspath $(DIST))/termination-policy_$(VERSION)_$*.zip bootstrap THIRD-PARTY

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# Man pages, shell completions and licences, laid out as under /usr/local/share.
$(STAGE)/share: $(go_sources)
	go build -tags manual -o $(STAGE)/manual ./cmd/lastcall
	rm -rf $@ $@.new
	mkdir -p $(addprefix $@.new/,licenses/lastcall man/man1 bash-completion/completions zsh/site-functions fish/vendor_completions.d)
	packaging/release/licences.sh ./cmd/lastcall >$@.new/licenses/lastcall/THIRD-PARTY
	TZ=UTC $(STAGE)/manual manual $@.new/man/man1 && gzip -9n $@.new/man/man1/*
	$(STAGE)/manual completion bash >$@.new/bash-completion/completions/lastcall
	$(STAGE)/manual completion zsh >$@.new/zsh/site-functions/_lastcall
	$(STAGE)/manual completion fish >$@.new/fish/vendor_completions.d/lastcall.fish
	mv $@.new $@

$(STAGE)/lastcall: $(go_sources)
	$(release_build) -o $@ ./cmd/lastcall

stage: $(STAGE)/lastcall $(STAGE)/share ## Build what install copies, so that root needs no Go

install: stage ## Install under PREFIX (/usr/local), and enable the service
	install -D $(STAGE)/lastcall $(DESTDIR)$(PREFIX)/bin/lastcall
	cd $(STAGE) && find share -type f -exec install -D -m 644 {} $(abspath $(DESTDIR)$(PREFIX))/{} ';'
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/lastcall docs/*.md
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/lastcall/recipes docs/recipes/*.md
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system systemd/*.service
	sed -i 's|/usr/bin/lastcall|$(PREFIX)/bin/lastcall|' $(DESTDIR)$(PREFIX)/lib/systemd/system/lastcall*.service
	install -D -m 644 systemd/lastcall.sysusers $(DESTDIR)$(PREFIX)/lib/sysusers.d/lastcall.conf
	install -d -m 700 $(DESTDIR)/etc/lastcall/conf.d
	test -e $(DESTDIR)/etc/lastcall/config.yaml || install -m 600 packaging/config.yaml $(DESTDIR)/etc/lastcall
	test -n '$(DESTDIR)' || packaging/scripts/postinstall.sh configure

test-system: $(NFPM) ## Test the packages under real systemd (as root; installs what it needs)
	test/system/setup.sh $(TOOLS)
	test/system/counterparts/setup.sh $(TOOLS)/counterparts
	PATH="$(TOOLS)/bin:$$PATH" go test -tags system -count=1 -timeout 30m ./test/system/...
