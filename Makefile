# The everyday commands. Each installs what it lacks; the build itself is CMake's.
#
#   make                       leaves the program at build/kintune
#   make demo [MODEL=my.onnx]  tunes, verifies and times a model; OPTIONS go to `kintune tune`
#   make test                  runs the tests
#   make sanitize              runs them under AddressSanitizer and UBSan
#   make lint                  checks format, lint, types and the order of folders

BUILD = build
VENV = build/venv
CMAKE_FLAGS =
MODEL = examples/small_cnn.onnx
OPTIONS =

CONFIGURE = cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING $(CMAKE_FLAGS)

.PHONY: all demo test sanitize lint clean test-build
.NOTPARALLEL:

all:
	@scripts/install-packages build
	$(CONFIGURE) -DKINTUNE_TESTS=OFF
	cmake --build $(BUILD)

demo: all
	$(BUILD)/kintune tune "$(MODEL)" -o $(BUILD)/demo --time 20s $(OPTIONS)
	$(BUILD)/kintune verify $(BUILD)/demo
	$(BUILD)/kintune bench $(BUILD)/demo --profile

test-build:
	@scripts/install-packages build python test
	@scripts/make-venv $(VENV) tests/requirements.txt
	$(CONFIGURE) -DKINTUNE_TESTS=ON
	cmake --build $(BUILD)

test: test-build
	cd $(BUILD) && ctest --output-on-failure --parallel $$(nproc)
	KINTUNE_BUILD=$(BUILD) $(VENV)/bin/python -m pytest -q tests/python

sanitize:
	$(MAKE) test BUILD=$(BUILD)-sanitize CMAKE_FLAGS="$(CMAKE_FLAGS) -DKINTUNE_SANITIZE=ON"

lint: test-build
	@scripts/install-packages lint
	PATH="$(abspath $(VENV))/bin:$$PATH" BUILD=$(BUILD) scripts/lint

clean:
	rm -rf $(BUILD) $(BUILD)-sanitize
