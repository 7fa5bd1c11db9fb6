# shellcheck shell=sh
# Programs for tests/user/trips.rs.

# on_a_busy_machine COMMAND...
on_a_busy_machine() {
  hogs=
  for _ in $(seq "$(nproc)"); do
    timeout 60 sh -c 'while :; do :; done' &
    hogs="$hogs $!"
  done
  trap 'kill $hogs' EXIT
  "$@"
}
