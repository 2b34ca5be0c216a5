# Each target sets up what it needs in .venv. `make test VENV=path` uses an existing environment as it is.
PYTHON ?= python3
OWN_VENV := .venv
VENV ?= $(OWN_VENV)
BIN := $(abspath $(VENV))/bin
SOURCES := dialects script passes schedule backends importers tools

ifeq ($(VENV),$(OWN_VENV))
needs = $(addprefix $(OWN_VENV)/.has-,base $(1))
endif

# pip compiles nothing of an editable install, and Python may be told to cache nothing itself.
bytecode = @"$(BIN)/python" -m compileall -qq xtir $(SOURCES) || true

.PHONY: demo test test-all test-arm test-oldest lint fuzz fuzz-tvm check-mlir check-models check-torch-ops check-tvm bench bench-search bench-ranks docs clean gpu gpu-kit gpu-site test-gpu bench-gpu check-pycuda
.PHONY: check-libraries check-torch-models bench-torch bench-layers bench-llama bench-models
.NOTPARALLEL:

demo: $(call needs)
	$(bytecode)
	"$(BIN)/python" examples/demo.py

test: $(call needs,test)
	$(bytecode)
	"$(BIN)/lit" -sv --no-progress-bar test
	"$(BIN)/pytest" -q -rs -n auto

# `make test` takes a sample of the long lists of cases.
test-all: export XTIR_TEST_ALL := 1
test-all: test

# xtir itself on an old and a new AArch64 CPU, under qemu. For example: make test-arm ARM_CPUS=cortex-a53
ARM := $(abspath build/arm)
ARM_CPUS ?= cortex-a53 max
MICROMAMBA ?= micromamba

test-arm: $(ARM)/.ready
	for cpu in $(ARM_CPUS); do \
	  QEMU_CPU=$$cpu QEMU_LD_PREFIX="$(ARM)/qemu/aarch64-conda-linux-gnu/sysroot" \
	  PYTHONPATH="$(CURDIR):$(ARM)/site" XTIR_CACHE_DIR= XTIR_NUM_THREADS=4 \
	  "$(ARM)/qemu/bin/qemu-execve-aarch64" "$(ARM)/python/bin/python" -m pytest -q test/arm $(ARGS) || exit; \
	done

$(ARM)/.ready: pyproject.toml
	@command -v "$(MICROMAMBA)" >/dev/null || { echo "error: test-arm needs micromamba, to install qemu and Python" >&2; exit 1; }
	rm -rf "$(ARM)"
	"$(MICROMAMBA)" create -qy -p "$(ARM)/qemu" --override-channels -c conda-forge qemu-execve-aarch64 python=3.12 pip
	"$(MICROMAMBA)" create -qy -p "$(ARM)/python" --override-channels -c conda-forge --platform linux-aarch64 python=3.12 libstdcxx
	"$(ARM)/qemu/bin/python" -m pip install -q --target "$(ARM)/site" --only-binary=:all: \
	  $(foreach glibc,2014 _2_27 _2_28,--platform manylinux$(glibc)_aarch64) . pytest
	rm -r "$(ARM)/site/xtir"
	@touch $@

# The tests that lean most on other packages, with each at its lower bound in pyproject.toml.
OLDEST := build/oldest
OLDEST_TESTS := artifacts compiled_calls dlpack executor models mpi odd_names onnx_external_data onnx_import \
  opencl packaging pass_infrastructure tools_run tuning

test-oldest: $(OLDEST)/.has-test
	$(OLDEST)/bin/lit -sv --no-progress-bar test/tools
	$(OLDEST)/bin/pytest -q -rs -n auto $(OLDEST_TESTS:%=test/python/test_%.py) $(ARGS)

$(OLDEST)/.has-test: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python scripts/oldest.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/python -m pip install -q --disable-pip-version-check -c $(OLDEST)/constraints.txt -e ".[test]"
	@touch $@

lint: $(call needs,lint)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 "$(BIN)/pyright" --pythonpath "$(BIN)/python"

# For example: make fuzz ARGS="--first 10000 --count 500"
fuzz: $(call needs)
	$(bytecode)
	"$(BIN)/python" test/fuzz/fuzz.py $(ARGS)

fuzz-tvm: $(call needs,bench)
	$(bytecode)
	"$(BIN)/python" test/fuzz/against_tvm.py $(ARGS)

# For example: make check-mlir KERNELS=path/to/kernels MLIR_BIN=path/to/llvm/bin
check-mlir: $(call needs)
	$(bytecode)
	"$(BIN)/python" test/upstream_check/check.py "$(or $(KERNELS),$(error name a folder with KERNELS=path))" --bin "$(MLIR_BIN)"

# For example: make check-tvm ARGS="--only llm/.*given"
check-tvm: $(call needs,bench)
	$(bytecode)
	"$(BIN)/python" test/tvm_check/check.py $(ARGS)

# Libraries for C under valgrind and qemu. For example: make check-libraries ARGS="arm minilm"
check-libraries: $(call needs,test)
	$(bytecode)
	"$(BIN)/python" test/library_check/check.py $(ARGS)

# For example: make check-torch-ops ARGS="--only convolution gather"
check-torch-ops: $(call needs,opinfo)
	$(bytecode)
	"$(BIN)/python" test/python/torch_cases.py $(ARGS)

# It has an environment of its own, as transformers needs an older tokenizers than the examples do.
# For example: make check-models ARGS="--only piper --no-timing"
EXPORTERS := build/exporters

check-models: $(EXPORTERS)/.has-models
	@$(EXPORTERS)/bin/python -m compileall -qq xtir $(SOURCES) || true
	$(EXPORTERS)/bin/python test/model_check/check.py $(ARGS)

# For example: make check-torch-models ARGS="--only llama"
check-torch-models: $(EXPORTERS)/.has-models
	@$(EXPORTERS)/bin/python -m compileall -qq xtir $(SOURCES) || true
	$(EXPORTERS)/bin/python test/model_check/torch_models.py $(ARGS)

# For example: make bench-torch ARGS="--only BERT --threads 1"
bench-torch: $(EXPORTERS)/.has-models
	@$(EXPORTERS)/bin/python -m compileall -qq xtir $(SOURCES) || true
	$(EXPORTERS)/bin/python benchmarks/pytorch.py $(ARGS)

# For example: make bench-layers ARGS="--only ConvTranspose --threads 1"
bench-layers: $(EXPORTERS)/.has-models
	@$(EXPORTERS)/bin/python -m compileall -qq xtir $(SOURCES) || true
	$(EXPORTERS)/bin/python benchmarks/layers.py $(ARGS)

bench-models: $(EXPORTERS)/.has-models
	@$(EXPORTERS)/bin/python -m compileall -qq xtir $(SOURCES) || true
	$(EXPORTERS)/bin/python benchmarks/run.py --suite whole --engines xtir,onnxruntime $(ARGS)

# It builds llama.cpp, and writes 6 GB of models, in build/llama. For example: make bench-llama ARGS="--models 135M"
bench-llama: $(EXPORTERS)/.has-models
	@$(EXPORTERS)/bin/python -m compileall -qq xtir $(SOURCES) || true
	PYTHONPATH="$(CURDIR)/examples" $(EXPORTERS)/bin/python benchmarks/language_models.py $(ARGS)

$(EXPORTERS)/.has-models: pyproject.toml
	$(PYTHON) -m venv $(EXPORTERS)
	$(EXPORTERS)/bin/python -m pip install -q --disable-pip-version-check -e ".[models]"
	@touch $@

# For example: make bench ARGS="--suite shapes --only matmul"
bench: $(call needs,bench)
	$(bytecode)
	"$(BIN)/python" benchmarks/run.py $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-torch)

# For example: make bench-search ARGS="--suite tuned --only conv --peer-budget 0"
bench-search: $(call needs,bench)
	$(bytecode)
	"$(BIN)/python" benchmarks/search.py $(ARGS)

bench-ranks: $(call needs,bench mpi)
	$(bytecode)
	"$(BIN)/python" benchmarks/distributed.py $(ARGS)

# The GPU targets use $(PYTHON) as it is, with its PyTorch, and put what it lacks in build/gpu.
GPU_PYTHON := PYTHONPATH="$(abspath build/gpu)" $(PYTHON)
GPU_TARGET ?= cuda
GPU_TESTS := $(GPU_PYTHON) -P -m pytest -q -rs -n auto --maxprocesses 8 test/python/test_gpu_*.py

gpu-kit:
	$(PYTHON) scripts/gpu_site.py pack $(ARGS)

gpu-site:
	$(PYTHON) scripts/gpu_site.py install

# All that a first run on a GPU needs, within ten minutes. `make gpu EMULATE=1` rehearses it with no GPU.
gpu: gpu-site
	@status=0; \
	HF_HUB_OFFLINE=1 XTIR_TEST_GPU="$(if $(EMULATE),,$(GPU_TARGET))" $(GPU_TESTS) || status=1; \
	$(GPU_PYTHON) benchmarks/gpu.py --target "$(GPU_TARGET)" $(if $(EMULATE),--emulate) || status=1; \
	exit $$status

test-gpu: gpu-site
	XTIR_TEST_ALL=1 XTIR_TEST_GPU="$(GPU_TARGET)" $(GPU_TESTS) $(ARGS)

bench-gpu: gpu-site
	$(GPU_PYTHON) benchmarks/gpu.py --target "$(GPU_TARGET)" $(ARGS)

check-pycuda: gpu-site
	XTIR_TEST_PYCUDA=1 $(GPU_PYTHON) -P -m pytest -q test/python/test_gpu_launcher.py

docs: $(call needs)
	$(bytecode)
	"$(BIN)/python" docs/generate.py

clean:
	rm -rf $(OWN_VENV) .kit build dist *.egg-info .pytest_cache .ruff_cache

$(OWN_VENV)/.has-base: pyproject.toml
	$(PYTHON) -m venv $(OWN_VENV)
	"$(BIN)/python" -m pip install -q --disable-pip-version-check -e .
	@touch $@

# TVM and ONNX Runtime have no wheels for some machines; the benchmarks then report them as missing.
$(OWN_VENV)/.has-bench: $(OWN_VENV)/.has-base
	"$(BIN)/python" -m pip install -q --disable-pip-version-check -e ".[bench]" && touch $@ \
	  || "$(BIN)/python" -m pip install -q --disable-pip-version-check onnx onnxruntime huggingface_hub || true

$(OWN_VENV)/.has-%: $(OWN_VENV)/.has-base
	"$(BIN)/python" -m pip install -q --disable-pip-version-check -e ".[$*]"
	@touch $@
