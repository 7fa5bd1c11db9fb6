# shellcheck shell=sh
# Programs for tests/user/questions.rs.

# tool NAME
# Reads its settings and changes three files, all in ~/.cache/NAME.
tool() {
  cd ~/.cache/"$1" || exit
  cat settings
  for n in 1 2 3; do touch "$n/object"; done
}
