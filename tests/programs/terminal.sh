# shellcheck shell=sh
# Programs for tests/user/terminal.rs.

# read_outside_beside COMMAND...
read_outside_beside() {
  "$@" &
  cat "$OUT/x"
  echo over
  sleep 60
}

# Shows each new size of the terminal until it gets a line, and then reads outside.
report_resizes() {
  trap 'stty size' WINCH
  echo up2
  until read -r line; do :; done
  echo "got$line"
  cat "$OUT/x"
  exec sleep 60
}
