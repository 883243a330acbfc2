# The front door: make, make demo, make test, make lint. Each first installs what it lacks.
PRESET ?= release
BUILD := build/$(PRESET)
PROGRAM := $(BUILD)/bin/ferrule
JOBS ?= $(shell nproc)
# The Python tools are kept for each user, so that every checkout shares them.
VENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ferrule-dev/venv
PYTHON := $(VENV)/bin/python
FERRULE_CORPUS ?= ../shared/corpus
PYTEST := FERRULE_PROGRAM=$(PROGRAM) scripts/with-nvrtc.sh $(VENV) $(PYTHON) -m pytest
# Python is not instrumented, and frees little at exit.
PRELOAD_asan = ASAN_OPTIONS=detect_leaks=0 \
  LD_PRELOAD="$(shell $(CXX) -print-file-name=libasan.so) $(shell $(CXX) -print-file-name=libstdc++.so)"
export LSAN_OPTIONS ?= suppressions=$(CURDIR)/scripts/lsan.supp:print_suppressions=0
CORPUS_FORMATS := onnx caffe tensorflow uff

.NOTPARALLEL:
.PHONY: all demo test corpus fuzz lint test-programs test-tools wheel test-package test-aarch64 clean

all:
	@scripts/install-packages.sh build
	@cmake --preset $(PRESET) --log-level=WARNING >/dev/null
	cmake --build --preset $(PRESET) -j $(JOBS)

demo: all
	$(PROGRAM) build examples/digits/digits.onnx -o $(BUILD)/digits.engine --labels examples/digits/labels.txt
	$(PROGRAM) run $(BUILD)/digits.engine --input examples/digits/seven.png

test-tools:
	@scripts/install-packages.sh build test
	@scripts/install-python-tools.sh $(VENV) tests/python/requirements.txt
	@cmake --preset $(PRESET) --log-level=WARNING -DFERRULE_PYTHON=$(PYTHON) >/dev/null

test-programs: test-tools all
	cmake --build --preset $(PRESET) -j $(JOBS) --target tests

test: test-programs
	scripts/with-nvrtc.sh $(VENV) ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	$(PYTEST) --ignore tests/python/package
	$(PRELOAD_$(PRESET)) $(PYTEST) tests/python/package

# Wheels for other machines, built with a compiler for old systems.
PYTHONS ?= 3.10 3.11 3.12
TOOLCHAIN := $(dir $(VENV))$(shell uname -m)
wheel:
	@scripts/install-packages.sh build test
	@scripts/install-python-tools.sh $(VENV) tests/python/requirements.txt
	@scripts/install-toolchain.sh $(TOOLCHAIN) $(shell uname -m)
	scripts/build-wheels.sh $(PYTHON) $(TOOLCHAIN) dist $(PYTHONS)

# After `make`, ccache has most of what the package needs.
test-package: test-tools all
	scripts/check-package.sh $(PYTHON) $(CURDIR)

corpus: test-tools all
	$(PYTHON) -B $(FERRULE_CORPUS)/check.py $(PROGRAM) $(addprefix $(FERRULE_CORPUS)/,$(CORPUS_FORMATS))

# The files that the tests generate are the seeds. FUZZ_TARGETS chooses among the fuzzers.
FUZZ_SECONDS ?= 60
fuzz: test-programs
	@scripts/install-packages.sh fuzz
	@cmake --preset fuzz --log-level=WARNING >/dev/null
	cmake --build --preset fuzz -j $(JOBS) --target fuzzer
	FERRULE_PROGRAM=$(PROGRAM) $(PYTHON) -m pytest --basetemp build/fuzz/samples -k 'caffe or onnx or tensorflow or uff or nms or arrays'
	$(PYTHON) scripts/fuzz.py --program $(PROGRAM) --samples build/fuzz/samples --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# clang-tidy needs the headers that the build generates. FILES chooses what to check.
lint: test-tools all
	@scripts/install-packages.sh lint
	@scripts/install-python-tools.sh $(VENV) scripts/requirements.txt
	$(PYTHON) scripts/lint.py --build $(BUILD) $(FILES)

# The programs and libraries for 64-bit Arm, and the conformance suite under emulation.
test-aarch64:
	@scripts/install-packages.sh build aarch64
	@scripts/install-toolchain.sh $(dir $(VENV))aarch64 aarch64
	@cmake --preset aarch64 --log-level=WARNING -DFERRULE_TOOLCHAIN=$(dir $(VENV))aarch64 >/dev/null
	cmake --build --preset aarch64 -j $(JOBS) --target all conformance_test
	ctest --test-dir build/aarch64 --output-on-failure

clean:
	rm -rf build
