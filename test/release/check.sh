#!/usr/bin/env bash
# Tries each way to install. `./dev release-check` has made the packages before it runs this.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
readonly root build=$root/build/release
# shellcheck source=test/release/common.sh
source "$root/test/release/common.sh"

readonly quick_parts=(headers symbols manual cmake pkgconfig)
readonly usual_parts=("${quick_parts[@]}" apart fetch debs root)

usage() {
  cat <<'TEXT'
Usage: ./dev release-check [quick|PART...]

With no part it runs all but conda. `quick` is the first five.

  headers     Each public header compiles alone, as C++17 and C++20, with GCC and Clang
  symbols     The shared libraries are versioned, and export the public API and nothing else
  manual      Each link in the installed manual leads to an installed file
  cmake       find_package: the shared and the static library, a sample, and the order service's tests
  pkgconfig   The same three through pkg-config
  apart       Without unity builds, which hide missing includes, the program and the SDK build
  fetch       FetchContent builds the SDK alone
  debs        In a fresh Debian 12, the packages install, serve under systemd, and are removed
  root        In a fresh Debian 12, ./dev demo and ./dev test pass
  conda       Everything builds and passes against conda-forge's libraries. Needs micromamba

debs and root need to run as root.
TEXT
}

check_headers() {
  local headers compiler standard
  mapfile -t headers < <(find "$prefix/include" -name '*.h')
  ((${#headers[@]})) || fail "no header is installed"
  for compiler in g++ clang++; do
    for standard in c++17 c++20; do
      printf '%s\0' "${headers[@]}" | xargs -0 -P "$(nproc)" -I{} "$compiler" -std="$standard" \
        -fsyntax-only -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror -I"$prefix/include" \
        -include {} -x c++ /dev/null || fail "a header fails with $compiler as $standard"
    done
  done
}

exports_of() { nm --dynamic --defined-only --demangle --just-symbols "$1" | sort -u; }

check_symbols() {
  local library stray missing
  for library in libgantry libgantry_testing; do
    [[ $(objdump -p "$prefix/lib/$library.so") =~ SONAME\ +$library\.so\.[0-9] ]] ||
      fail "$library.so has no version"
    stray=$(exports_of "$prefix/lib/$library.so" | sed -E 's/^[a-z -]+ (for|to) //' |
      grep -vP '^gantry::(?!(?!testing::)[a-z]\w*::)' || true)
    [[ -z $stray ]] || fail "$library.so exports: $stray"
  done
  missing=$(nm --defined-only --demangle "$prefix/lib/libgantry.a" | sed -n 's/^[0-9a-f]* T //p' |
    grep -P '^gantry::(?!(sdk|wire|v1)::)' | sort -u | comm -23 - <(exports_of "$prefix/lib/libgantry.so"))
  [[ -z $missing ]] || fail "cmake/exports.map lacks: $missing"
  [[ $(ldd "$prefix/lib/libgantry.so") != *rocksdb* ]] || fail "the SDK links RocksDB"
}

check_manual() {
  local page target links=0
  while IFS=: read -r page target; do
    [[ -e $(dirname "$page")/$target ]] || fail "${page#"$prefix/"} links to $target, which is missing"
    ((++links))
  done < <(grep -roP --include='*.md' '\]\(\K[\w./-]+(?=[)#])' "$prefix/share/doc")
  ((links)) || fail "no manual is installed"
}

check_cmake() {
  local way
  for way in shared static; do
    build_project application "$way" -DCMAKE_PREFIX_PATH="$prefix" -DWAY="$way"
    expect_round_trip_with "$way/quick_start" "$prefix/bin/gantry"
  done
  [[ $(ldd static/quick_start) != *libgantry* ]] || fail "the static application loads libgantry"
  [[ $(cmake static -DALSO_LINK=GantryMQ::testing 2>&1 || true) == *GANTRY_LINKAGE* ]] ||
    fail "CMake lets the static SDK meet the shared one"
  local samples=$prefix/share/doc/gantrymq/samples
  quietly cmake -S "$samples" -B samples -DCMAKE_PREFIX_PATH="$prefix"
  quietly cmake --build samples --target idempotent_consumer
  [[ -f $samples/python/../../proto/gantry/v1/producer.proto ]] || fail "the samples lack the protocol"
  build_project order_service orders -DCMAKE_PREFIX_PATH="$prefix"
  quietly ctest --test-dir orders --no-tests=error --output-on-failure
}

# shellcheck disable=SC2046 # The flags are words.
check_pkgconfig() (
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig LD_LIBRARY_PATH=$prefix/lib
  quietly g++ -std=c++17 -c application/quick_start.cc $(pkg-config --cflags gantry)
  for package in gantry gantry-static; do
    quietly g++ quick_start.o -o "with-$package" $(pkg-config --libs "$package")
    expect_round_trip_with "./with-$package" "$prefix/bin/gantry"
  done
  quietly g++ -std=c++17 order_service/orders{,_test}.cc -o orders_test \
    $(pkg-config --cflags --libs gantry-testing gmock_main)
  quietly ./orders_test
)

check_apart() {
  local home=$root/build/apart
  quietly cmake -S "$root" --preset dev -B "$home" -DGANTRY_UNITY=OFF -DGANTRY_BUILD_TESTS=OFF \
    -DCMAKE_CXX_FLAGS_DEBUG=-O0
  quietly cmake --build "$home" --parallel "$(nproc)"
}

# Copies the checkout's files, committed or not, to the new folder $1.
copy_checkout() {
  mkdir "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -T - -c | tar -C "$1" -x
}

check_fetch() {
  copy_checkout origin
  git -C origin init --quiet --initial-branch=main
  git -C origin add .
  git -C origin -c user.name=check -c user.email=check@localhost commit --quiet --message=all
  build_project application fetched -DWAY=fetch -DREPOSITORY="file://$PWD/origin"
  ! grep -iE 'rocksdb|gtest|spdlog' fetched/CMakeCache.txt || fail "it looked for more than it needs"
  expect_round_trip_with fetched/quick_start "$prefix/bin/gantry"
}

# Makes a minimal Debian 12 in the folder $1, from the mirror that this machine uses.
make_root() {
  ((EUID == 0)) || fail "a fresh Debian 12 can only be made by root"
  if [[ ! -d minimal ]]; then
    # shellcheck disable=SC2016 # apt expands it.
    quietly debootstrap --variant=minbase bookworm minimal "$(apt-get indextargets \
      --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)"
    echo '127.0.0.1 localhost' >minimal/etc/hosts # Debian leaves this file to its installer.
  fi
  cp -a minimal "$1"
}

# Runs a command in the root $1. Options of systemd-nspawn may come before it.
enter() {
  systemd-nspawn --quiet --register=no --keep-unit --console=pipe --resolv-conf=copy-host \
    --directory "$@" </dev/null
}

check_debs() {
  make_root packaged
  mkdir packaged/check
  cp -r "$build"/packages/*.deb application order_service "$root"/test/release/{common,packages}.sh \
    packaged/check
  quietly enter packaged --as-pid2 /check/packages.sh install
  quietly enter packaged --private-network --boot -- systemd.run='"/check/packages.sh serve"' \
    systemd.run_success_action=exit systemd.run_failure_action=exit
  [[ -f packaged/check/served ]] || fail "the service failed:"$'\n'"$(cat packaged/check/serve.log)"
  quietly enter packaged --as-pid2 /check/packages.sh purge
}

check_root() {
  make_root fresh
  copy_checkout fresh/gantrymq
  # Only what the same compiler has made of the same sources is taken from there.
  local cache
  cache=$(ccache --get-config cache_dir)
  mkdir -p "$cache"
  local options=(fresh --as-pid2 --chdir=/gantrymq --bind="$cache:/root/.cache/ccache")
  quietly enter "${options[@]}" ./dev demo
  quietly enter "${options[@]}" ./dev test
}

check_conda() {
  command -v micromamba >/dev/null || fail "this part needs micromamba"
  local home=$root/build/conda
  [[ -d $home/env ]] || quietly micromamba create --yes --prefix "$home/env" --channel conda-forge \
    gxx_linux-64 pkg-config libgrpc libprotobuf fmt 'spdlog>=1.15' rocksdb isa-l xxhash zstd zlib \
    libboost-devel cli11 nlohmann_json yaml-cpp cpp-httplib prometheus-cpp \
    gtest gmock benchmark libsqlite
  quietly micromamba run --prefix "$home/env" cmake -S "$root" --preset release -B "$home/build" \
    -DCMAKE_PREFIX_PATH="$home/env" -DCMAKE_CXX_FLAGS_RELEASE='-O1 -DNDEBUG'
  quietly cmake --build "$home/build" --parallel "$(nproc)"
  quietly ctest --test-dir "$home/build" --parallel "$(nproc)" --output-on-failure --no-tests=error
  quietly cmake --install "$home/build" --prefix conda
  quietly micromamba run --prefix "$home/env" cmake -S order_service -B conda-orders -G Ninja \
    -DCMAKE_PREFIX_PATH="$PWD/conda;$home/env"
  quietly cmake --build conda-orders
  quietly ctest --test-dir conda-orders --no-tests=error --output-on-failure
}

case $* in
  *--help*) usage && exit ;;
  quick) set -- "${quick_parts[@]}" ;;
  '') set -- "${usual_parts[@]}" ;;
esac
for part; do
  declare -F "check_$part" >/dev/null || fail "there is no part $part. See --help"
done

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
cd "$work"
cp -r "$root/test/release/application" "$root/samples/order_service" .
cp "$root/samples/quick_start.cc" application
# Moved, since an installation must not depend on where it was made.
quietly cmake --install "$build" --prefix installed
readonly prefix=$work/prefix
mv installed "$prefix"

for part; do
  SECONDS=0
  "check_$part"
  echo "ok      $part ($SECONDS s)"
done
