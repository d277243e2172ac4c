# Sourced by .ci/run: installs the real engines and tools that the tests run on.

install_system_packages() {
  local missing=()
  command -v dockerd >/dev/null || missing+=(docker.io)
  command -v debootstrap >/dev/null || missing+=(debootstrap debian-archive-keyring)
  command -v chromium >/dev/null || missing+=(chromium)
  command -v cc >/dev/null || missing+=(gcc libc6-dev)
  command -v perf >/dev/null || missing+=(linux-perf)
  command -v make >/dev/null || missing+=(make)
  command -v ip >/dev/null || missing+=(iproute2)
  command -v nft >/dev/null || missing+=(nftables)
  command -v openssl >/dev/null || missing+=(openssl)
  [ ${#missing[@]} -eq 0 ] && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

install_from_conda_forge() {
  [ -e "$1/.installed" ] && return
  rm -rf "$1"
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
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

# Unpacked, not installed: the package would start a registry on every address of the host.
install_registry() {
  [ -x "$1/usr/bin/docker-registry" ] && return
  mkdir -p "$1"
  (
    cd "$1"
    apt-get download -qq docker-registry || { apt-get update -qq && apt-get download -qq docker-registry; }
    dpkg --extract docker-registry_*.deb .
  )
}

# A folder for PYTHONPATH. It borrows torch and the rest from vLLM's environment, which stays as it is.
install_sglang() {
  local folder=$1 env=$2
  cmp -s .ci/sglang.txt "$folder/.installed" && return
  rm -rf "$folder"
  "$env/bin/uv" pip install --quiet --python "$env" --target "$folder" --no-deps --requirement .ci/sglang.txt
  cp .ci/sglang.txt "$folder/.installed"
}

# Everything but Docker's daemon, under one folder.
install_tools() {
  local tools=$1
  install_from_conda_forge "$tools/llama.cpp-9222" 'llama.cpp=9222=cpu*'
  install_from_conda_forge "$tools/ollama-0.24" 'ollama=0.24.0=cpu*'
  install_from_conda_forge "$tools/actionlint" actionlint
  install_from_conda_forge "$tools/clients" docker-cli=29 docker-buildx=0.34 podman=5.8 act=0.2.87
  install_from_conda_forge "$tools/compose" docker-compose=5.5
  install_registry "$tools/registry"
  KUBE_TOOLS=$tools/kubernetes .ci/kube.sh install
  install_vllm "$tools/vllm"
  install_sglang "$tools/sglang" "$tools/vllm"
}

# Tells the tests where it all is. Only the named programs go on PATH, not what their environments bring along.
use_tools() {
  local tools=$1
  mkdir -p "$tools/bin" "$tools/docker-config/cli-plugins"
  ln -sf "$tools"/{actionlint/bin/actionlint,clients/bin/{act,docker},registry/usr/bin/docker-registry} "$tools/bin"
  ln -sf "$tools/clients/bin/docker-buildx" "$tools/docker-config/cli-plugins"
  ln -sf "$tools/compose/bin/docker-compose" "$tools/docker-config/cli-plugins"
  export PATH=$tools/bin:$PATH DOCKER_CONFIG=$tools/docker-config
  export TOKENDYNO_TEST_VLLM=$tools/vllm/bin/vllm
  export TOKENDYNO_TEST_LLAMACPP=$tools/llama.cpp-9222/bin
  export TOKENDYNO_TEST_OLLAMA=$tools/ollama-0.24/bin/ollama
  export TOKENDYNO_TEST_PODMAN=$tools/clients/bin/podman
  export TOKENDYNO_TEST_KUBERNETES=$tools/kubernetes
  export TOKENDYNO_TEST_SGLANG=$tools/sglang
}
