# shellcheck shell=sh
# Programs for tests/root.rs.

# become_user BINARY COMMAND...
# Gives the home to the user 65534 and lets that user reach the binary and /dev/fuse, in this mount namespace.
# The command is the one that changes to that user.
become_user() {
  mkdir -p ../../bin
  mount -t tmpfs -o mode=755 none ../../bin
  cp "$1" ../../bin
  shift
  mknod -m 666 ../../bin/fuse c 10 229
  mount --bind ../../bin/fuse /dev/fuse
  chown 65534:65534 ~ .
  PATH=$HOME/../bin:/usr/bin:/bin exec "$@"
}

mount_a_btrfs_with_two_subvolumes() {
  set -e
  truncate -s 128M "$OUT/disk"
  /sbin/mkfs.btrfs -q "$OUT/disk"
  mount -o loop "$OUT/disk" .
  cd "$PWD"
  btrfs subvolume create one
  btrfs subvolume create two
  chmod 777 one two
}

# make_directories_while_watched WATCHER...
# The watcher prints a line when it is ready.
make_directories_while_watched() {
  pathward run -- "$@" | {
    read -r _
    mkdir one/a two/b two/end
    cat
  }
}

link_an_ssh_drop_in_into_a_lane() {
  mount -t tmpfs -o mode=755 none /etc/ssh
  mount -t tmpfs -o mode=755 none /usr/local/share
  mkdir /etc/ssh/ssh_config.d
  echo 'Include /etc/ssh/ssh_config.d/*.conf' > /etc/ssh/ssh_config
  echo 'Port 2200' > /usr/local/share/proxy.conf
  ln -s /usr/local/share/proxy.conf /etc/ssh/ssh_config.d/
}
