# shellcheck shell=bash
# What ./record and ./check share. Both work in a scratch folder, with the programs under test first on PATH.
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
# shellcheck source=packaging/common.sh
source "$here/../../packaging/common.sh"
unset DEBUGINFOD_URLS SUDO_UID SUDO_GID
export LC_ALL=C.UTF-8 TZ=UTC ALLOCPROF_SOCKET=sock

# The recorded requests name their target by this number, and by the name "shop".
target_pid=5000

# isolate SCRIPT ARGUMENT...: runs the script again as the first process of a pid namespace. There the target
# can have its recorded pid, a name can match no stranger, and every process ends with the script.
isolate() {
  if (($$ != 1)); then exec unshare --pid --fork --kill-child --mount-proc --cgroup "$@"; fi
}

# Debug information names the current folder in place of the checkout.
build_shop() {
  gcc -O0 -g -fno-builtin -I"$here/../.." -ffile-prefix-map="$here/inputs"=. -ffile-prefix-map="$here/../.."=. \
    "$here/inputs/shop.c" -o shop
}

# start_target COMMAND...: starts a program that says "ready", and answers each line with "done".
start_target() {
  rm -f to-target from-target
  mkfifo to-target from-target
  echo $((target_pid - 1)) >/proc/sys/kernel/ns_last_pid
  "$@" <to-target >from-target &
  (($! == target_pid)) || die "the target did not get pid $target_pid"
  exec 3>to-target 4<from-target
  read -r -t 60 -u 4
}

step_target() {
  echo >&3
  read -r -t 60 -u 4
}

stop_target() {
  kill "$target_pid"
  wait "$target_pid" || true
}

start_daemon() {
  : >log
  allocprofd "$@" 2>log &
  daemon=$!
  until grep -q ready log; do
    kill -0 "$daemon" 2>/dev/null || die "allocprofd $* did not start: $(cat log)"
    sleep 0.05
  done
}

stop_daemon() {
  kill "$daemon"
  wait "$daemon"
}

# ask_socket RELEASE REQUEST: sends a file's bytes, and prints the reply as that release's schema reads it.
ask_socket() {
  socat -t 120 - UNIX-CONNECT:sock <"$2" >reply
  cmp -s -n 4 reply "$2" || die "the reply to ${2##*/} does not begin as a message of its protocol does"
  (($(od -An -j4 -N4 -tu4 reply) == $(stat -c %s reply) - 8)) || die "the reply to ${2##*/} has a wrong length"
  tail -c +9 reply | protoc -I"$1/socket" --decode=allocprof.wire.Reply proto/requests.proto
}

# Runs a command where it can probe nothing, even if it is given --all.
unprivileged() {
  if ((EUID == 0)); then setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; else "$@"; fi
}
