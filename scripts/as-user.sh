#!/usr/bin/env bash
# Runs a command as an ordinary user, because root hides faults. For anyone but root it just runs it.
#
# Root's command runs as `nobody`, in a private mount namespace in which that user can reach /dev/fuse,
# this checkout, the Rust toolchain, the command, and the binary that PATHWARD_BIN names.
# The machine's own mounts and permissions are left alone.
#
# usage: scripts/as-user.sh COMMAND [ARGUMENT...]
set -euo pipefail

if [[ $EUID -ne 0 ]]; then
  exec "$@"
fi

if [[ -z ${PATHWARD_STAGE:-} ]]; then
  stage=$(mktemp -d /var/tmp/pathward-stage.XXXXXX)
  trap 'rmdir "$stage"' EXIT
  PATHWARD_STAGE=$stage unshare --mount --propagation private "$0" "$@"
  exit
fi

stage=$PATHWARD_STAGE
checkout=$(cd "$(dirname "$0")/.." && pwd)
mount -t tmpfs -o mode=755 tmpfs "$stage"
mkdir "$stage"/{bin,checkout,toolchain}
mknod -m 666 "$stage/fuse" c 10 229
mount --bind "$stage/fuse" /dev/fuse
mount --bind -o ro "$checkout" "$stage/checkout"
mount --bind -o ro "$(rustc --print sysroot)" "$stage/toolchain"

lend() {
  touch "$stage/bin/$2"
  mount --bind -o ro "$1" "$stage/bin/$2"
}
if [[ -n ${PATHWARD_BIN:-} ]]; then
  lend "$PATHWARD_BIN" pathward
  export PATHWARD_BIN=$stage/bin/pathward
fi
program=$1
shift
if [[ $program == "$checkout"/scripts/* ]]; then
  program=$stage/checkout/${program#"$checkout"/}
elif [[ $program == /* ]]; then
  lend "$program" program
  program=$stage/bin/program
fi

cd "$stage/checkout"
exec setpriv --reuid=nobody --regid="$(id -g nobody)" --groups=100 \
  env -u PATHWARD_STAGE -u CARGO_HOME -u PYENV_ROOT HOME=/nonexistent RUSTUP_HOME="$stage/toolchain" \
  PATH="$stage/bin:$stage/toolchain/bin:/usr/local/bin:/usr/bin:/bin" "$program" "$@"
