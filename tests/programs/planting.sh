# shellcheck shell=sh
# Programs for tests/user/planting.rs.

# An --ask-command that notes each diff. It adds the hook to the file before it allows the first, and denies the rest.
change_the_file_and_allow_once() {
  jq -r .diff >> "$OUT/diffs"
  if [ -e "$OUT/asked" ]; then
    echo deny
  else
    touch "$OUT/asked"
    cat ~/proj/hook >> ~/proj/new
    echo once
  fi
}
