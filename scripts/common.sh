# shellcheck shell=bash
# What the scripts share. Sourcing it changes to the top of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
checkout=$PWD
last_release=0406e14
target=${CARGO_TARGET_DIR:-$checkout/target}

# need PROGRAM:PACKAGE...
# Installs the Debian package of each missing program if this is root, and else names them and fails.
need() {
  local pair missing=()
  for pair in "$@"; do
    command -v "${pair%%:*}" > /dev/null || [[ -e ${pair%%:*} && $pair == /* ]] || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  if [[ $EUID -eq 0 ]] && command -v apt-get > /dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}" > /dev/null
  else
    echo "Install these packages first (Debian's names): ${missing[*]}" >&2
    exit 1
  fi
}

need_rust() {
  command -v cargo > /dev/null || { echo "Install Rust 1.95 or later first, with rustup." >&2; exit 1; }
}

# What the tests themselves run.
need_test_tools() {
  need_rust
  need fusermount3:fuse3 bwrap:bubblewrap git:git cc:gcc c++:g++ /usr/bin/python3:python3 setfacl:acl setfattr:attr \
    ssh-agent:openssh-client pgrep:procps script:bsdutils strace:strace jq:jq node:nodejs fusefat:fusefat \
    /sbin/mkfs.vfat:dosfstools bindfs:bindfs /sbin/mkfs.btrfs:btrfs-progs /usr/bin/npm:npm gh:gh stow:stow \
    gpg:gnupg mawk:mawk /usr/sbin/nft:nftables ip:iproute2 /usr/sbin/sshd:openssh-server tinyproxy:tinyproxy-bin \
    /usr/bin/pip:python3-pip curl:curl openssl:openssl
  if [[ ! -e /var/tmp/pathward-packages/husky-9.1.7.tgz ]]; then
    mkdir -p /var/tmp/pathward-packages
    (cd /var/tmp/pathward-packages && npm pack --silent husky@9.1.7 > /dev/null && chmod -R a+rX .)
  fi
  # These are only unpacked, since installing them would take over this machine's own lookups.
  if [[ ! -e /var/tmp/pathward-packages/resolved ]]; then
    [[ $EUID -ne 0 ]] || apt-get update -qq
    (
      cd /var/tmp/pathward-packages || exit
      apt-get download -qq systemd-resolved libnss-resolve libsystemd-shared
      for package in ./*.deb; do dpkg -x "$package" resolved && rm "$package"; done
    )
  fi
}

# Installs Node 22, the agents and the other real programs that some checks run, and names their place in `tools`.
need_node_tools() {
  need npm:npm
  tools=${PATHWARD_NODE_TOOLS:-/var/tmp/pathward-node-tools}
  local program
  for program in node vite tsc claude codex opencode gemini pi mcp-server-filesystem; do
    [[ ! -e $tools/node_modules/.bin/$program ]] || continue
    npm install --silent --prefix "$tools" node-linux-"$(node -p process.arch)"@22 vite typescript@5 @openai/codex \
      @anthropic-ai/claude-code opencode-ai @google/gemini-cli @earendil-works/pi-coding-agent@1.10 \
      @modelcontextprotocol/server-filesystem
    chmod -R a+rX "$tools"
    return
  done
}

# Builds the release binary, and names it in PATHWARD_BIN.
build_release() {
  need_rust
  cargo build --quiet --release --locked
  export PATHWARD_BIN=$target/release/pathward
}

# Builds the last release from git's history, in the directory `released`, and names its binary in PATHWARD_RELEASED.
build_last_release() {
  released=$target/released-$last_release
  if [[ ! -e $released/Cargo.toml ]]; then
    mkdir -p "$released"
    git archive "$last_release" | tar x -C "$released"
  fi
  cargo build --quiet --release --locked --manifest-path "$released/Cargo.toml" --target-dir "$released/target"
  export PATHWARD_RELEASED=$released/target/release/pathward
}

# as_user_in_new_home SCRIPT
# Runs a bash script as an ordinary user, in the empty workspace ~/work of a throwaway home.
as_user_in_new_home() {
  # shellcheck disable=SC2016
  PATH=${PATHWARD_BIN%/*}:$PATH "$checkout/scripts/as-user.sh" bash -euc '
    export CHECKOUT=$PWD RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup}
    unset CARGO_HOME CARGO_TARGET_DIR "${!XDG_@}"
    top=$(mktemp -d /var/tmp/pathward-home.XXXXXX)
    trap "chmod -R u+rwx $top; rm -rf $top" EXIT
    export HOME=$top/home
    mkdir -p ~/work
    cd ~/work
    git config --global user.name Test
    git config --global user.email test@example.com
    git config --global safe.directory "*"
    bash -euo pipefail -c "$0"' "$1"
}
