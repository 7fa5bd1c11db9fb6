# shellcheck shell=sh
# Programs for tests/user/mount.rs.

mount_in_the_foreground_and_terminate() {
  pathward mount --foreground . ~/view &
  until test -d ~/view/sub; do sleep 0.02; done
  kill $!
  wait $!
}
