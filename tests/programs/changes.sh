# shellcheck shell=sh
# Programs for tests/user/changes.rs.

# Makes `a` and `b`, each with 30 directories of 9 files.
make_many_files() {
  for top in a b; do
    for n in $(seq 30); do
      mkdir -p "$top/$n"
      seq 9 | split -l1 - "$top/$n/"
    done
  done
}

make_each_sort_of_file() {
  mkdir -p dir/sub
  for name in text dir/moves dir/sub/edited gone 'odd "name" é' becomes_link run; do
    seq 20 > "$name"
  done
  printf 'no end' > open
  printf 'a\0b' > binary
  printf 'caf\351\r\n' > latin
  : > empty
  ln -s text link
}

make_each_sort_of_change() {
  sed -i 's/^7$/seven/' text dir/sub/edited odd*
  mv dir renamed
  rm gone empty
  echo added > renamed/added
  printf ' yet' >> open
  head -c 300 /dev/urandom >> binary
  printf '\377\r\n' >> latin
  ln -sfn run link
  ln -sf text becomes_link
  chmod +x run
  touch "$(printf 'new\nline')"
  mv text moved
  git init -q
}
