# shellcheck shell=sh
# Programs for tests/user/toolchains.rs.

# try_on_each COMMAND FILE...
# Prints `yes` or `no` for each file. The command is a line of shell that names the file as $file.
try_on_each() {
  command=$1
  shift
  # shellcheck disable=SC2034 # The command uses it.
  for file; do
    if (eval "$command") > /dev/null; then echo yes; else echo no; fi
  done
}
