# shellcheck shell=sh
# Programs for tests/user/keeping.rs.

# make_files SIZE SOURCE NAME...
make_files() {
  size=$1 source=$2
  shift 2
  for name; do head -c "$size" "$source" > "$name"; done
}

# The session fills the disk, and later the user does. Prints the changes, and the files that the undo leaves.
change_and_undo_on_a_full_disk() {
  head -c 1M /dev/urandom | tee deleted overwritten | sha1sum > /dev/shm/sum$$
  work='touch first; cat /dev/zero > filler; rm deleted; echo new > overwritten; rm filler'
  pathward run -- sh -c "$work" 2> /dev/null
  pathward changes --json | jq -r '[.change, .saved] | @tsv'

  cat /dev/zero > mine || true
  pathward undo --yes > /dev/null 2>&1 || true
  rm mine
  pathward undo --yes > /dev/null || echo skipped

  sha1sum < deleted | cmp - /dev/shm/sum$$
  rm /dev/shm/sum$$
  ls
}
