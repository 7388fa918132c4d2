# Packages, installing without them, and the tests under real systemd.

# v1.2.3 gives 1.2.3, and a later commit 1.2.3+4.gabcdef0, which both deb and rpm sort after it.
ifndef VERSION
VERSION := $(shell { git describe --tags --match 'v[0-9]*' || \
	echo "v0.0.0-$$(git rev-list --count HEAD)-g$$(git rev-parse --short HEAD)"; } 2>/dev/null | \
	sed -E 's/^v//; s/-([0-9]*)-g/+\1.g/; s/-/~/g')
endif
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

.PHONY: package clean-dist stage install test-system

package: $(ARCHES:%=deb-and-rpm-%) $(ARCHES:%=lambda-%) ## Build the debs, rpms and Lambda zips in dist/
	cd $(DIST) && sha256sum *.deb *.rpm *.zip >SHA256SUMS

clean-dist:
	mkdir -p $(DIST) && cd $(DIST) && rm -f lastcall*.deb lastcall*.rpm termination-policy*.zip SHA256SUMS

deb-and-rpm-%: clean-dist $(STAGE)/share $(NFPM)
	GOARCH=$* $(release_build) -o $(STAGE)/$*/lastcall ./cmd/lastcall
	for format in deb rpm; do \
		ARCH=$* VERSION=$(VERSION) STAGE=$(STAGE) $(NFPM) package --packager $$format --target $(DIST) || exit; \
	done

lambda-%: clean-dist
	GOARCH=$* $(release_build) -tags lambda.norpc -o $(STAGE)/$*/bootstrap ./cmd/termination-policy
	go run github.com/aws/aws-lambda-go/cmd/build-lambda-zip -o $(DIST)/termination-policy_$(VERSION)_$*.zip $(STAGE)/$*/bootstrap

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# Man pages and shell completions, laid out as under /usr/local/share.
$(STAGE)/share: $(go_sources)
	go build -tags manual -o $(STAGE)/manual ./cmd/lastcall
	rm -rf $@ $@.new
	mkdir -p $(addprefix $@.new/,man/man1 bash-completion/completions zsh/site-functions fish/vendor_completions.d)
	$(STAGE)/manual manual $@.new/man/man1 && gzip -9n $@.new/man/man1/*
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
	PATH="$(TOOLS)/bin:$$PATH" go test -tags system -count=1 -timeout 30m ./test/system/...
