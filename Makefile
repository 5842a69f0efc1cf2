# `make run` and `make test` need only Go, and the C compiler that -race uses.

MODULES = $(patsubst %/,%,$(dir $(wildcard go.mod */go.mod */*/go.mod)))
TARGETS = darwin/arm64 freebsd/amd64 netbsd/amd64 openbsd/amd64 dragonfly/amd64 windows/amd64 linux/arm64
TAGS    = netpoll_portable netpoll_kqueue netpoll_debug race

# The tests mostly wait, so more packages run at once than there are cores.
TEST     ?= go test -p 8
ROWS     ?=
SOAK     ?= 10m
# A count, because the fuzzer can report the end of a duration as a failure.
FUZZTIME ?= 200000x

.PHONY: help run test test-modes test-oldest cross lint interop hertz-tests bench soak fuzz cover

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

run: ## Start the echo server, drive it for a moment, and stop it
	go build -o bin/ ./examples/echo ./examples/echoclient
	@sh -c 'echo $$$$; exec bin/echo -addr 127.0.0.1:0' | { \
		read -r server; read -r _ _ addr || exit 1; \
		echo "echo server on $$addr"; \
		bin/echoclient -addr $$addr; status=$$?; \
		kill $$server; exit $$status; }

test: ## Run the suite, plain and under the race detector
	$(TEST) ./...
	$(TEST) -race ./...
	go test -C examples/websocket -race ./...

test-modes: ## Run the suite edge-triggered, on the portable backend, with debug checks, and in 32 bits
	NETPOLL_TEST_EDGE=1 $(TEST) -count=1 ./...
	$(TEST) -tags netpoll_portable ./...
	$(TEST) -tags netpoll_debug ./...
	$(TEST) -tags netpoll_kqueue . ./test/...
	GOARCH=386 $(TEST) ./...

test-oldest: ## Run nethttp's tests on Go 1.21, whose net/http differs; the go command downloads it
	GOTOOLCHAIN=go1.21.13 go test ./nethttp

cross: ## Vet the library and compat, and link the tests, for every other system
	@set -e; for target in $(TARGETS); do \
		echo "cross $$target"; \
		export GOOS=$${target%/*} GOARCH=$${target#*/} CGO_ENABLED=0; \
		go vet ./...; \
		go test -c -o /dev/null . ./mux ./nethttp ./internal/... ./test/... >/dev/null; \
		go vet -C compat ./...; \
	done

lint: ## Run go vet and golangci-lint on every module, build tag and backend
	@set -e; check() { go vet -tags "$$1" ./...; golangci-lint run --build-tags "$$1"; }; \
	for module in $(MODULES); do echo "lint $$module"; (cd $$module; go mod tidy -diff; check); done; \
	for tag in $(TAGS); do echo "lint -tags $$tag"; check $$tag; done; \
	for target in darwin/arm64 windows/amd64; do echo "lint $$target"; (export GOOS=$${target%/*} GOARCH=$${target#*/}; check); done

interop: ## Run other people's code on the library, compare its API with upstream's, and install it
	go test -C interop -count=1 ./...
	go test -C interop -count=1 -race -skip TestInstall ./...

hertz-tests: ## Run Hertz's own tests on upstream and on compat (Linux; needs unshare and ip)
	go test -C interop -count=1 -timeout 30m -v -run TestHertzSuite . -hertz-suite

bench: ## Compare with upstream and the peers; ROWS picks rows
	cd benchmark && go run . -rows "$(ROWS)"

soak: ## Run the chaos tests in nine processes at once, for SOAK (10m)
	go test -c -o bin/soak ./test/chaos
	go test -c -o bin/soak-race -race ./test/chaos
	go test -c -o bin/soak-http -race ./nethttp
	@for binary in soak soak-race soak-http; do for procs in 1 2 16; do \
		log=bin/$$binary-$$procs.log; \
		( NETPOLL_SOAK=$(SOAK) GOMAXPROCS=$$procs bin/$$binary -test.run '^TestChaos$$' -test.v >$$log 2>&1 \
			&& grep -q '^--- PASS: TestChaos' $$log && echo "ok   $$log" || { cat $$log; echo "FAIL $$log"; exit 1; } ) & \
		jobs="$$jobs $$!"; \
	done; done; \
	status=0; for job in $$jobs; do wait $$job || status=1; done; exit $$status

fuzz: ## Run each fuzz target for FUZZTIME (200000x)
	@set -e; for package in $$(go list ./...); do \
		tests=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$tests" | grep '^Fuzz'); do \
			echo "fuzz $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$package; \
		done; \
	done

cover: ## Measure statement coverage, and write it to bin/cover.html
	@mkdir -p bin
	$(TEST) -coverprofile bin/cover.out -coverpkg $$(go list ./... | grep -v -e /examples -e /test | paste -sd, -) ./...
	go tool cover -html bin/cover.out -o bin/cover.html
	@go tool cover -func bin/cover.out | tail -n 1
