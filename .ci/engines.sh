# Sourced by .ci/run: installs the real engines and tools that the tests run on.

install_system_packages() {
  local missing=()
  command -v dockerd >/dev/null || missing+=(docker.io)
  command -v debootstrap >/dev/null || missing+=(debootstrap debian-archive-keyring)
  command -v chromium >/dev/null || missing+=(chromium)
  command -v cc >/dev/null || missing+=(gcc libc6-dev)
  command -v make >/dev/null || missing+=(make)
  [ ${#missing[@]} -eq 0 ] && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

install_from_conda_forge() {
  [ -e "$1/.installed" ] && return
  rm -rf "$1"
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2"
  touch "$1/.installed"
}

# vLLM's makers publish no CPU wheel on PyPI. This is a third party's build of the same source, for tests only.
install_vllm() {
  local env=$1
  cmp -s .ci/vllm.txt "$env/.installed" && return
  rm -rf "$env"
  python3 -m venv "$env"
  "$env/bin/pip" install --quiet uv
  # It needs torch's CPU build: from a local folder of wheels where pip has one, or else from PyTorch.
  local torch=(--torch-backend cpu)
  [ -n "${PIP_FIND_LINKS:-}" ] && torch=(--find-links "$PIP_FIND_LINKS")
  "$env/bin/uv" pip install --quiet --python "$env" "${torch[@]}" --no-deps --requirement .ci/vllm.txt
  # `vllm serve` looks for a distribution called vllm.
  local info
  info=$("$env/bin/python" -c 'import site; print(site.getsitepackages()[0])')/vllm-0.32.0+cpu.dist-info
  mkdir "$info"
  printf 'Metadata-Version: 2.1\nName: vllm\nVersion: 0.32.0+cpu\n' >"$info/METADATA"
  cp .ci/vllm.txt "$env/.installed"
}
