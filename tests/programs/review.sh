# shellcheck shell=sh
# Programs for tests/user/review.rs.

# Starts sessions that are each refused a file, until `review --follow` has shown both files. Prints all it has shown.
follow_later_sessions() {
  pathward run -- true
  pathward review --follow > seen &
  for name in one two; do
    until grep -q "$name" seen; do
      pathward run -- touch "$OUT/$name" 2> /dev/null
      sleep 0.3
    done
  done
  kill $!
  cat seen
}

# fill_from_three_sessions LOG
# They run at once, and each is refused 300 files.
fill_from_three_sessions() {
  # shellcheck disable=SC2016 # The session's shell expands it.
  work='for n in $(seq 300); do true > "$OUT/$n"; done; true'
  for _ in 1 2 3; do
    pathward run --log "$1" -- sh -c "$work" 2> /dev/null &
  done
  wait
}
