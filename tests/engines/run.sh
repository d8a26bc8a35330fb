#!/usr/bin/env bash
# Builds maskahead's wheel, then installs and tests it in an environment for each engine: run.sh [ENGINE...]
# The environments (about 15 GB) are kept in ENGINES_DIR. llama_cpp needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=${ENGINES_DIR:-$PWD/build/engines}
[ $# -gt 0 ] || set -- vllm vllm_server sglang llama_cpp mlx_lm ray tensorrt_llm frameworks

# The build's tools are kept too, so that only the C++ that has changed is compiled again.
[ -x "$folder/builder/bin/python" ] || "${PYTHON:-python3}" -m venv "$folder/builder"
pip=("$folder/builder/bin/python" -m pip --quiet --disable-pip-version-check)
"${pip[@]}" install scikit-build-core nanobind cmake ninja
rm -rf "$folder/wheel"
PATH="$folder/builder/bin:$PATH" "${pip[@]}" wheel --no-deps --no-build-isolation --wheel-dir "$folder/wheel" .

failed=()
for engine in "$@"; do
    echo "== $engine"
    python=$folder/$engine/bin/python
    files=("tests/engines/test_$engine.py")
    [ "$engine" != llama_cpp ] || files+=(tests/decoding/test_{generator,llama_runner}.py)
    tests/engines/install.sh "$engine" "$folder/$engine" &&
        "$python" -m pip install --quiet --no-deps --force-reinstall "$folder"/wheel/*.whl &&
        "$python" -m pytest --quiet --noconftest "${files[@]}" ||
        failed+=("$engine")
done
[ ${#failed[@]} -eq 0 ] || { echo "failed: ${failed[*]}" >&2; exit 1; }
