#!/usr/bin/env bash
# Builds the core with the given sanitizers and its assertions, and runs the tests that drive it. Needs GCC on Linux.
set -euo pipefail
cd "$(dirname "$0")/.."
sanitizers=$1
shift
build=$PWD/build/sanitize-${sanitizers%%,*}

# The two builds also cover both sets of kernels: with AVX2, and without.
portable=OFF
[ "$sanitizers" = thread ] && portable=ON
cmake -S . -B "$build" -G Ninja -DMASKAHEAD_PORTABLE=$portable \
  -DMASKAHEAD_SANITIZE="$sanitizers" -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
  -DPython_EXECUTABLE="$(command -v python)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" >/dev/null
cmake --build "$build"

# Every Python process that the tests start takes the extension from this build, not the installed one.
cat >"$build/sitecustomize.py" <<PYTHON
import glob, importlib.util, sys

class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "maskahead.grammars._core":
            return importlib.util.spec_from_file_location(name, glob.glob("$build/_core*.so")[0])

sys.meta_path.insert(0, Finder())
PYTHON

# glibc frees a finished thread's variables under a lock of its own, which ThreadSanitizer cannot see.
echo race:_dl_deallocate_tls >"$build/suppressions"

runtime=libasan.so
[ "$sanitizers" = thread ] && runtime=libtsan.so
[ $# -gt 0 ] || set -- tests/core tests/schema tests/regex tests/cfg tests/matchers tests/tags tests/overlap
python=$(python -c 'import sys; print(sys.executable)')
# Python itself is not built for the sanitizers, and frees little at exit: hence the preload, and no leak check.
PYTHONPATH=$build ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS="halt_on_error=1 report_thread_leaks=0 suppressions=$build/suppressions" \
  OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TOKENIZERS_PARALLELISM=false \
  LD_PRELOAD="$(c++ -print-file-name=$runtime) $(c++ -print-file-name=libstdc++.so)" \
  "$python" -m pytest --capture=sys "$@"
