# lastcall needs only Go and make. "make help" lists the targets.

export CGO_ENABLED = 0
EXAMPLE := examples/custom-step
# Tests of the real binary mostly wait, so more of them than there are cores can run at once.
SIDE_BY_SIDE := -parallel 6

.PHONY: build build-race size demo test test-example race lint tidy soak bench bench-fleet clean help

build: ## Build bin/lastcall
	go build -ldflags '-s -w' -o bin/lastcall ./cmd/lastcall

size: build ## Check that the binary is under 25 MB; one call of text/template triples it
	@bytes=$$(wc -c <bin/lastcall); echo "bin/lastcall has $$bytes bytes"; test $$bytes -lt 25000000

demo: build ## Drain a fake instance, start to finish
	@bin/lastcall demo

# The cache knows nothing of the binary that the tests drive.
test: build ## Run the tests; they need neither root nor AWS
	LASTCALL_TEST_BINARY=$(CURDIR)/bin/lastcall go test -count=1 $(SIDE_BY_SIDE) $(TESTFLAGS) ./...

test-example: ## Build and test the module that adds a step of its own
	cd $(EXAMPLE) && LASTCALL_TEST_BINARY= go test -count=1 $(TESTFLAGS) ./...

build-race:
	CGO_ENABLED=1 go build -race -o bin/race/lastcall ./cmd/lastcall

# test/e2e takes longest, so it is named first, and the other packages run beside it.
race: build-race ## Run the tests, and the binary that they drive, under the race detector (needs a C compiler)
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 LASTCALL_TEST_BINARY=$(CURDIR)/bin/race/lastcall go test -race -count=1 -short -timeout 30m $(SIDE_BY_SIDE) $(TESTFLAGS) ./test/e2e ./...

# The linter's cache holds whole paths, so one that is shared with another checkout reports that checkout's files.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint: ## Check go.mod, and run golangci-lint
	go mod tidy -diff
	golangci-lint run
	cd $(EXAMPLE) && go mod tidy -diff && golangci-lint run

tidy: ## Tidy go.mod, and the example's, which follows it
	go mod tidy && cd $(EXAMPLE) && go mod tidy

SCHEDULES ?= 100000
soak: ## Check the promises on 100,000 random schedules
	go test ./test/sim -run TestPromises -count=1 -timeout 0 -v -schedules $(SCHEDULES)

bench: build ## Measure the binary beside the peers that are on PATH
	LASTCALL_TEST_BINARY=$(CURDIR)/bin/lastcall go test -tags bench -count=1 -timeout 0 -v ./test/bench $(BENCHFLAGS)

bench-fleet: ## Simulate fleets of 100, 1,000 and 5,000 instances
	go test -tags bench -count=1 -timeout 0 -v ./test/sim/fleet $(BENCHFLAGS)

clean: ## Remove what was built
	rm -rf bin dist

help:
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 14

include packaging/packaging.mk
