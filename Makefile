# PRESET is one of CMakePresets.json: release, debug, asan or tsan.
PRESET ?= release
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD = build/$(PRESET)
NEED = @scripts/install-packages.sh

export PGSPINDLE_BIN = $(BUILD)/pgspindle

CXX_FILES = $(shell find src tests -name '*.[ch]pp')
JS_FILES = $(shell git ls-files '*.js' '*.mjs' '*.ts')
API_TESTS ?= $(wildcard tests/api/*/*.test.mjs tests/soak/*.test.mjs)
# These depend on the transport, so they also run over HTTP/2.
HTTP2_TOPICS = batches call-errors cancellation credential-matrix events events-access events-faults files gzip \
  jsonrpc mcp-protocol mcp-tools routing static uploads webhooks
HTTP2_TESTS = $(filter $(addprefix %/,$(HTTP2_TOPICS:%=%.test.mjs)),$(API_TESTS))
# Test files spend much of their time waiting, so twice as many run as there are cores.
NODE_TEST = env node --test --test-reporter=spec --test-concurrency=$$(($(JOBS) * 2))
FILE_TIMEOUT = TEST_FILE_SECONDS=600
CONCURRENT_TESTS = $(wildcard tests/soak/*.test.mjs $(patsubst %,tests/api/*/%.test.mjs,api-tokens cancellation csv \
  descriptions durable events events-access files gzip http2 idempotency identity-provider links live-queries \
  login-limits mcp-context overload passwords pool rate-limits read-batching read-your-writes session-lifetime \
  session-revocations sessions tls traces uploads))
# Run by root, the tests start PostgreSQL as `nobody`, who must be able to read this directory.
PG_DIR ?= $(CURDIR)/build/pg$(PG_VERSION)
PG_VERSION ?= 18
FUZZ_TARGETS ?= $(notdir $(wildcard tests/fuzz/seeds/*))
FUZZ_SECONDS ?= 600
PARTS ?= $(patsubst tests/soak/%.test.mjs,%,$(wildcard tests/soak/*.test.mjs))

.PHONY: build run test soak test-tsan test-pg test-api fuzz conformance lint tidy format bench package package-test clean
.NOTPARALLEL:

build:
	$(NEED) build
	@cmake --preset $(PRESET) --log-level=WARNING >/dev/null
	cmake --build --preset $(PRESET) -j $(JOBS)

run: build
	$(NEED) run
	$(PGSPINDLE_BIN) dev $(ARGS)

test:
	$(NEED) build test node
	@cmake --preset $(PRESET) --log-level=WARNING >/dev/null
	cmake --build --preset $(PRESET) -j $(JOBS) --target pgspindle unit_tests
	$(BUILD)/unit_tests --gtest_brief=1
	$(FILE_TIMEOUT) $(NODE_TEST) $(wildcard tests/*.test.mjs) $(API_TESTS)
	$(if $(HTTP2_TESTS),PGSPINDLE_HTTP=2 $(FILE_TIMEOUT) $(NODE_TEST) $(HTTP2_TESTS))

soak: build
	$(NEED) test node
	SOAK_FORM=long env node --test --test-reporter=spec --test-concurrency=1 $(PARTS:%=tests/soak/%.test.mjs)

test-tsan:
	PGSPINDLE_WORKERS=4 $(MAKE) test-api PRESET=tsan API_TESTS="$(CONCURRENT_TESTS)"

test-pg:
	test -d $(PG_DIR) || micromamba create -y -q -p $(PG_DIR) -c conda-forge postgresql=$(PG_VERSION)
	PG_BIN=$(PG_DIR)/bin $(MAKE) test-api

test-api: build
	$(NEED) test node
	$(NODE_TEST) $(API_TESTS)

fuzz:
	$(NEED) build clang
	@cmake --preset fuzz --log-level=WARNING >/dev/null
	cmake --build --preset fuzz -j $(JOBS) --target fuzz
	@printf '%s\n' $(FUZZ_TARGETS) | xargs -n 1 -P $(JOBS) tests/fuzz/run.sh build/fuzz/fuzz $(FUZZ_SECONDS)

conformance: build
	$(NEED) run node
	$(NODE_TEST) tests/conformance/conformance.test.mjs

lint:
	$(NEED) lint node
	@echo clang-format; clang-format-22 --dry-run --Werror $(CXX_FILES)
	@echo prettier; node_modules/.bin/prettier --log-level=warn --check $(JS_FILES)
	shellcheck .ci/run packaging/debian/* $$(git ls-files '*.sh')
	node_modules/.bin/eslint --max-warnings=0 .
	node_modules/typescript-7/bin/tsc -p .

tidy:
	$(NEED) build clang lint
	@cmake --preset tidy --log-level=WARNING >/dev/null
	@cmake --build --preset tidy -j $(JOBS) --target $(foreach name,spindle unit_tests fuzz,CMakeFiles/$(name).dir/cmake_pch.hxx.pch)
	run-clang-tidy-22 -p build/tidy -j $(JOBS) -quiet -hide-progress \
	  -extra-arg=--gcc-install-dir=$(dir $(shell $${CXX:-c++} -print-libgcc-file-name)) \
	  '^(?!.*/fuzz.dir/Unity/unity_src).*/(src|Unity)/'

format:
	$(NEED) lint node
	@clang-format-22 -i $(CXX_FILES)
	@node_modules/.bin/prettier --log-level=warn --write $(JS_FILES)

bench: build
	$(NEED) bench node
	env node bench/run.mjs $(ARGS)

package: build
	$(NEED) package
	rm -rf build/packages
	cpack --config $(BUILD)/CPackConfig.cmake -B build/packages
	rm -r build/packages/_CPack_Packages
	packaging/tarball.sh $(BUILD) build/packages
	@ls build/packages/*

package-test: package
	$(NEED) package-test node
	$(NODE_TEST) tests/package/*.test.mjs

clean:
	rm -rf build
