# shellcheck shell=bash
# Makes what a guest boots: a Debian kernel, and an initramfs that has our files at their paths on the host.

# fetch_kernel METAPACKAGE FOLDER: unpacks vmlinuz and the modules that tests need. Installs nothing.
fetch_kernel() {
  local folder=$2 package
  if [[ -e $folder/vmlinuz ]]; then return; fi
  package=$(apt-cache depends "$1" 2>/dev/null | awk '/Depends: linux-image/ { print $2; exit }') || true
  [[ -n $package ]] || die "apt does not know $1; run apt-get update, with bookworm-security enabled"
  rm -rf "$folder"
  mkdir -p "$folder/package"
  (cd "$folder/package" && apt-get download -qq -o APT::Sandbox::User=root "$package" && dpkg-deb -x ./*.deb .)
  find "$folder/package" -name 'overlay.ko*' -exec cp {} "$folder" \;
  if [[ -e $folder/overlay.ko.xz ]]; then unxz "$folder/overlay.ko.xz"; fi
  mv "$folder"/package/boot/vmlinuz-* "$folder/vmlinuz"
  rm -rf "$folder/package"
}

pack_folder() { (cd "$1" && find . | cpio --quiet -o -H newc -R 0:0); }

start_root() {
  mkdir -p "$1"/{bin,dev,etc,proc,run,sys,root}
  mkdir -m 1777 "$1/tmp"
  cp /bin/busybox "$1/bin"
  ln -s busybox "$1/bin/sh"
  cp tests/vm/init "$1/init"
  printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >"$1/etc/passwd"
  printf 'root:x:0:\nnogroup:x:65534:\n' >"$1/etc/group"
}

libraries_of() { ldd "$@" 2>/dev/null | sed -nE 's/^\t(.* => )?(\/.*) \(0x.*/\2/p' || true; }
copy_listed_files() { sort -u | cpio --quiet -pdL "$1"; }

# pack_programs BUILD SCRATCH: the archive for the system tests.
pack_programs() {
  local build=$1 root=$2/programs files
  start_root "$root"
  mapfile -t files < <(
    find "$build"/{bin,tests/cases,tests/programs/bin} "$PWD/tests/cases" -type f
    echo "$build/tests/system/system_test"
    grep -hv -e '^#' -e '^$' tests/vm/*files.txt
  )
  { printf '%s\n' "${files[@]}" && libraries_of "${files[@]}"; } | copy_listed_files "$root"
  chmod -R a+rX "$root"
  pack_folder "$root"
}

# pack_service BUILD SCRATCH: this machine's systemd, with the package installed by dpkg.
pack_service() {
  local build=$1 root=$2/service units=/lib/systemd/system
  local files=(/lib/systemd/systemd{,-journald} /usr/bin/{systemctl,journalctl} /usr/lib/os-release
    "$units"/{sysinit,basic,multi-user,sockets,slices,paths,timers,local-fs,swap,shutdown}.target
    "$units"/systemd-journald{.service,.socket,-dev-log.socket})
  start_root "$root"
  mkdir -p "$root"/{var/{lib/dpkg,tmp},etc/systemd/system}
  packaging/deb "$build" >/dev/null
  PATH=$PATH:/usr/sbin dpkg --root "$root" --log /dev/null --force-{depends,script-chrootless,not-root} \
    --install "$(package_in "$build")" &>"$2/dpkg.log" || die "dpkg failed: $(cat "$2/dpkg.log")"
  { printf '%s\n' "${files[@]}" && libraries_of "${files[@]}" "$root"/usr/bin/*; } | copy_listed_files "$root"
  cp "$build/tests/programs/bin/puppet" tests/vm/service/tests.sh "$root/bin"
  cp tests/vm/service/*.service "$root/etc/systemd/system"
  chmod -R a+rX "$root"
  pack_folder "$root"
}

# pack_job SHELL KERNEL_FOLDER SCRATCH: the archive for one guest.
pack_job() {
  local root=$3/job
  mkdir -p "$root"
  echo "$1" >"$root/job"
  cp "$2"/*.ko "$root"
  pack_folder "$root"
}
