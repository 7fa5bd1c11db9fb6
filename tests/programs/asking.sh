# shellcheck shell=sh
# Programs for tests/user/asking.rs.

# read_once_approved FILE
# Prints the file, and then what `approve` has said.
read_once_approved() {
  echo once | pathward approve > said &
  until cat "$1" 2> /dev/null; do sleep 0.05; done
  wait
  cat said
}

start_approve_and_then_three_sessions() {
  mkfifo ../answers
  pathward approve < ../answers > /dev/null &
  exec 3> ../answers
  # It takes a lock to show new sessions that it is waiting.
  until grep -q OFDLCK /proc/$!/fdinfo/* 2> /dev/null; do sleep 0.02; done
  printf 'once\nonce\nonce\n' >&3
  for _ in 1 2 3; do pathward run -- cat "$OUT/x"; done
  exec 3>&-
  wait
}
