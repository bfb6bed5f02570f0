# shellcheck shell=bash
# What scripts/demo, scripts/test and .ci/run share. Source it; it leaves the directory unchanged.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# The released commit, whose programs and files must keep working.
release=8f80b2181813e51accc4b5daf3b59226f98fe5a1
has_release() { git -C "$root" cat-file -e "$release^{commit}" 2>/dev/null; }

# Debian's and Ubuntu's names.
library_packages=(g++ cmake ninja-build libfmt-dev libhwy-dev libtbb-dev libopenblas-pthread-dev zlib1g-dev
  libzip-dev libxxhash-dev libutf8proc-dev libdlpack-dev nlohmann-json3-dev)
demo_packages=("${library_packages[@]}" libcli11-dev libpcre2-dev wordnet-base)
# shellcheck disable=SC2034 # for the scripts that source this one
test_packages=("${demo_packages[@]}" doctest-dev librapidcheck-dev libstb-dev
  dataset-fashion-mnist libopenmpi-dev openmpi-bin)

# install_packages NAME...: installs the missing ones through apt. Without apt it names them all,
# and leaves it to CMake to find them.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "There is no apt here, so make sure that you have the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query --show --showformat='${db:Status-Abbrev}' "$package" 2>/dev/null) != ?i* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing the missing packages with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
  # One unreachable source should not stop an installation from the others.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# install_cudnn_frontend: prints the folder of cuDNN's C++ front end, for EMBER_CUDNN_FRONTEND_INCLUDE_DIR.
# It is header-only, and NVIDIA ships it inside a Python wheel.
install_cudnn_frontend() {
  local version=1.18.0
  local folder=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/ember/cudnn-frontend-$version scratch status=0
  if [[ ! -f $folder/include/cudnn_frontend.h ]]; then
    mkdir -p "$folder" && scratch=$(mktemp -d "$folder/scratch.XXXXXX") || return
    # Any Python's wheel has the same headers. They move into place at once, or not at all.
    python3 -m venv "$scratch/venv" >&2 &&
      "$scratch/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --no-compile \
        --only-binary :all: --python-version 3.11 --target "$scratch/wheel" "nvidia-cudnn-frontend==$version" >&2 &&
      { mv -T "$scratch/wheel/include" "$folder/include" || [[ -f $folder/include/cudnn_frontend.h ]]; } || status=$?
    rm -rf "$scratch"
    ((status == 0)) || return "$status"
  fi
  echo "$folder/include"
}

# configure FOLDER [OPTION...]: a folder that is already configured keeps its other settings.
configure() {
  local folder=$1 first_time=()
  shift
  if [[ ! -f $folder/CMakeCache.txt ]]; then
    if command -v ninja >/dev/null; then first_time+=(-G Ninja); fi
    if command -v ccache >/dev/null; then
      first_time+=(-DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache)
    fi
  fi
  cmake -S "$root" -B "$folder" --log-level=WARNING --no-warn-unused-cli "${first_time[@]}" "$@"
}

# configure_demo FOLDER: the quickest build of the text classifier. See cmake/demo.cmake.
configure_demo() {
  configure "$1" -DEMBER_DEMO=ON -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG \
    -DCMAKE_UNITY_BUILD=ON -DEMBER_DISABLED_TARGETS=HWY_AVX3 -DEMBER_CUDA=OFF -DEMBER_INSTALL=OFF \
    -DEMBER_BUILD_TESTS=OFF -DEMBER_BUILD_BENCHMARKS=OFF
}

# configure_user SOURCE FOLDER [OPTION...]: a project that uses Ember.
configure_user() {
  cmake -S "$1" -B "$2" -G Ninja --log-level=WARNING --no-warn-unused-cli \
    -DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER="$(command -v ccache)" "${@:3}"
}

# build FOLDER [OPTION...]
build() {
  cmake --build "$@" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}
