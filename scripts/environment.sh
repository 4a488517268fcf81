# Source this from the repository's root. It puts the tools and packages of uv.lock into .venv and activates
# it. onekernel itself is built in place instead, so that Python and the C++ tests share one build.

onekernel_uv=uv
if ! command -v uv >/dev/null; then
  onekernel_uv=build/uv/bin/uv
  [[ -x $onekernel_uv ]] || python3 -m pip install --quiet --target build/uv uv
fi
UV_PROJECT_ENVIRONMENT=.venv "$onekernel_uv" sync --quiet --frozen --no-install-project
unset onekernel_uv

source .venv/bin/activate
export PYTHONPATH=$PWD/python
# uv installs no bytecode, so each process that a test starts would compile PyTorch again.
unset PYTHONDONTWRITEBYTECODE

# Python finds the NVRTC wheel by itself. A C++ program must be told where it is.
with_nvrtc() {
  local folders=("$VIRTUAL_ENV"/lib/python*/site-packages/nvidia/cu13/lib)
  LD_LIBRARY_PATH=${folders[0]}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$@"
}
