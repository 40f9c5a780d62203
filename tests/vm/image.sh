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

# pack_programs BUILD SCRATCH: the archive that every guest shares.
pack_programs() {
  local build=$1 root=$2/root files libraries
  mkdir -p "$root"/{bin,dev,etc,proc,run,sys,tmp,root}
  cp /bin/busybox "$root/bin"
  ln -s busybox "$root/bin/sh"
  cp tests/vm/init "$root/init"
  mapfile -t files < <(
    find "$build"/{bin,tests/cases,tests/programs/bin} "$PWD/tests/cases" -type f
    echo "$build/tests/system/system_test"
    grep -hv -e '^#' -e '^$' tests/vm/*files.txt
  )
  mapfile -t libraries < <(ldd "${files[@]}" 2>/dev/null | sed -nE 's/^\t(.* => )?(\/.*) \(0x.*/\2/p' | sort -u)
  printf '%s\n' "${files[@]}" "${libraries[@]}" | sort -u | cpio --quiet -pdL "$root"
  chmod -R a+rX "$root"
  chmod 1777 "$root/tmp"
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
