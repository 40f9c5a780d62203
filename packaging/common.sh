# shellcheck shell=bash
# Shared by the project's scripts, which source it from the project's root.

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "this step needs root and there is no sudo; run it as root"
    sudo "$@"
  fi
}

has_service() { [[ -d /run/systemd/system ]] && systemctl cat "$1.service" &>/dev/null; }

# install_packages LIST...: installs what is missing of packaging/LIST-packages.txt.
install_packages() {
  command -v dpkg-query >/dev/null ||
    die "this is not Debian; install the equivalents of packaging/*-packages.txt and use cmake directly"
  local list package installed missing=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
  for list; do
    while read -r package; do
      [[ $installed$'\n' == *"installed $package"$'\n'* && $installed != *"-installed $package"$'\n'* ]] ||
        missing+=("$package")
    done < <(grep -v -e '^#' -e '^$' "packaging/$list-packages.txt")
  done
  ((${#missing[@]})) || return 0
  # A service that was there before is the user's own, and is left alone.
  local service new_services=()
  for service in nginx postgresql prometheus redis-server; do
    if [[ " ${missing[*]}" == *" $service"* ]] && ! has_service "$service"; then new_services+=("$service"); fi
  done
  echo "Installing ${missing[*]}"
  as_root apt-get update -q
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "${missing[@]}"
  # Debian starts a server that it installs. The tests start their own, so a new one is turned off again.
  for service in "${new_services[@]}"; do
    if has_service "$service"; then as_root systemctl disable --now "$service"; fi
  done
}

# What `cmake --install build` needs. The tests need more packages; a build folder that has them keeps them.
build_programs() {
  if [[ ! -e build/build.ninja ]]; then cmake --preset release -DBUILD_TESTING=OFF; fi
  cmake --build build --parallel "$(nproc)" --target allocprof allocprofd manual
}

changelog_field() { dpkg-parsechangelog -l "${BASH_SOURCE[0]%/*}/debian/changelog" -S "$1"; }
# package_in BUILD: where packaging/deb writes.
package_in() { echo "$1/allocprof_$(changelog_field Version)_$(dpkg --print-architecture).deb"; }
