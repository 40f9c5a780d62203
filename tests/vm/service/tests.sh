# shellcheck shell=dash disable=SC3045 # The shell is BusyBox, which has `read -t`.
# Runs in a guest that systemd has booted with the package installed: each function test_NAME that is named
# in the arguments, reported as GoogleTest would.
config=/etc/allocprof/allocprofd.toml

fail() {
  echo "$*"
  exit 1
}

eventually() {
  for _ in $(seq 240); do
    if "$@"; then return; fi
    sleep 0.5
  done
  fail "never true: $*"
}

property() { systemctl show --value --property "$1" "${2:-allocprofd}"; }
has_mode() { allocprof status | grep -qE "^ *$1 .* $2 "; }
holds() { allocprof export --pid "$1" --format folded -o - | grep -qE ";$2(;malloc)? $3\$"; }
was_fed_after() { [ "$(property WatchdogTimestampMonotonic)" -gt "$1" ]; }
is_restarted() { [ "$(property MainPID)" != "$1" ] && [ "$(property ActiveState)" = active ]; }

# A puppet in a sandboxed unit of its own, as `nobody`. Sets $puppet to its pid.
start_puppet() {
  exec 3<>/run/puppet.in 4<>/run/puppet.out
  systemctl restart puppet
  read -r -t 60 puppet <&4
}

tell() {
  echo "$1" >&3
  read -r -t 60 answer <&4
  [ "$answer" = ok ] || fail "the puppet answered '$answer' to '$1'"
}

test_StartsAtBootWithFewCapabilitiesAndProbesNothing() {
  [ "$(property ActiveState)" = active ] || fail "it is not active"
  # dac_override, kill, setgid, setuid, sys_ptrace and sys_admin.
  grep -q '^CapBnd:.00000000002800e2$' "/proc/$(property MainPID)/status" || fail "it has other capabilities"
  allocprof status --json | tr -d ' \n' | grep -qF '"processes":[]' || fail "$(allocprof status)"
}

test_PlacesTheGateInASandboxedService() {
  start_puppet
  grep -q '^Seccomp:.2' "/proc/$puppet/status" || fail "the puppet has no seccomp filter"
  allocprof attach --unit puppet --fast
  tell 'a 5 100'
  has_mode "$puppet" gate || fail "$(allocprof status)"
  holds "$puppet" site_a 500 || fail "$(allocprof top)"
  allocprof detach --unit puppet
  tell 'a 5 100'
}

test_ReloadsItsSettingsAndRefusesBadOnes() {
  daemon=$(property MainPID)
  cp $config /tmp/config
  echo 'all = true' >>$config
  systemctl reload allocprofd
  start_puppet
  eventually has_mode "$puppet" uprobes
  tell 'b 3 100'
  holds "$puppet" site_b 300 || fail "$(allocprof top --pid "$puppet")"

  echo 'smaple = "1k"' >>$config
  if systemctl reload allocprofd; then fail "a bad file was taken"; fi
  holds "$puppet" site_b 300 || fail "the bad file cost the profile"
  cp /tmp/config $config
  systemctl reload allocprofd
  [ "$(property MainPID)" = "$daemon" ] || fail "it was restarted"
}

test_TheWatchdogRestartsAStuckDaemonWithItsHistory() {
  mkdir -p /run/systemd/system/allocprofd.service.d
  printf '[Service]\nWatchdogSec=15s\nWatchdogSignal=SIGKILL\n' >/run/systemd/system/allocprofd.service.d/short.conf
  start_puppet
  allocprof attach --pid "$puppet"
  tell 'c 2 100'
  systemctl daemon-reload
  systemctl restart allocprofd
  daemon=$(property MainPID)
  fed=$(property WatchdogTimestampMonotonic)
  eventually was_fed_after "$fed"
  [ "$(property MainPID)" = "$daemon" ] || fail "a healthy daemon was restarted"

  kill -STOP "$daemon"
  eventually is_restarted "$daemon"
  tell 'a 1 100'
  allocprof export --at 10s --pid "$puppet" --format folded -o - | grep -qE ';site_c(;malloc)? 200$' ||
    fail "the last snapshot lacks site_c"
}

mkfifo /run/puppet.in /run/puppet.out
for name; do
  echo "[ RUN      ] $name"
  began=$(date +%s)
  (
    set -e
    "test_${name#*.}"
  )
  # A subshell under `if` would ignore its -e.
  # shellcheck disable=SC2181
  if [ $? = 0 ]; then verdict='      OK'; else verdict=' FAILED ' && journalctl -n 30 -u allocprofd | cat; fi
  echo "[ $verdict ] $name ($((($(date +%s) - began) * 1000)) ms)"
done
