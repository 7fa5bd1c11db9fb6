#!/usr/bin/env bash
# Runs the tests on Debian's own kernels, under qemu with no network. Needs root, on Debian 12 for x86-64.
# Under software emulation a kernel takes about 45 minutes with the QEMU 10 of bookworm-backports, and much
# longer with Debian 12's own. Set ACCELERATOR=kvm where that works.
#
# usage: scripts/kernels.sh [FILTER...]
# KERNELS names the kernels' packages. By default they are Debian's 6.1 and 6.12.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ $EUID -eq 0 ]] || { echo "The guest needs a copy of /etc and device nodes; run this as root." >&2; exit 1; }
need_test_tools
need qemu-system-x86_64:qemu-system-x86 /bin/busybox:busybox-static cpio:cpio /sbin/depmod:kmod /sbin/mkfs.ext4:e2fsprogs
[[ -n ${PATHWARD_BIN:-} ]] || build_release
top=$(mktemp -d /var/tmp/pathward-kernels.XXXXXX)
trap 'rm -rf "$top"' EXIT

# unpack PACKAGE
# Prints the directory that holds the kernel which the package stands for.
unpack() {
  local image directory
  image=$(apt-cache depends "$1" | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2 }')
  directory=$target/kernels/${image:=$1}
  if [[ ! -d $directory ]]; then
    (cd "$top" && apt-get download -qq -o APT::Sandbox::User=root "$image") >&2
    dpkg -x "$top/$image"_*.deb "$top/$image"
    [[ -e $top/$image/lib ]] || ln -s usr/lib "$top/$image/lib"
    depmod -b "$top/$image" "${image#linux-image-}"
    mkdir -p "$target/kernels"
    mv "$top/$image" "$directory"
  fi
  echo "$directory"
}

# The guest's disk has this checkout, the test programs and a copy of /etc. It borrows /usr and the toolchain.
make_disk() {
  local root=$top/root link
  mkdir -p "$root"/{usr,proc,sys,dev,run,root,toolchain,checkout,tests} "$root"/{tmp,var/tmp}
  chmod 1777 "$root"/{tmp,var/tmp}
  for link in bin sbin lib lib64; do ln -s "usr/$link" "$root/$link"; done
  cp -a /etc "$root"
  cp -a /var/tmp/pathward-packages "$root/var/tmp"
  git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$root/checkout"
  cp "$PATHWARD_BIN" "$root/tests/pathward"
  cargo test --quiet --locked --no-run --lib --test user --test root --message-format json |
    jq -r 'select(.executable and .profile.test) | "\(.executable) \(.target.name)"' |
    while read -r program name; do cp "$program" "$root/tests/test-$name"; done
  printf '%s\n' "$@" > "$root/tests/filters"
  mkfs.ext4 -q -d "$root" "$top/disk" 4G > /dev/null
}

# make_initrd DIRECTORY VERSION
make_initrd() {
  local initrd=$top/initrd-files number=100 command module
  rm -rf "$initrd"
  mkdir -p "$initrd"/{bin,modules,dev,root}
  cp /bin/busybox "$initrd/bin"
  cp scripts/guest-init.sh "$initrd/init"
  modprobe -d "$1" -S "$2" --show-depends -a virtio_pci virtio_blk 9p 9pnet_virtio fuse crc32c_generic ext4 overlay loop btrfs \
    nf_tables nft_chain_nat nft_nat nf_conntrack_netlink tcp_diag veth |
    while read -r command module _; do
      [[ $command == insmod ]] || continue
      number=$((number + 1))
      xzcat -f "$module" > "$initrd/modules/$number.ko"
    done
  (cd "$initrd" && find . | cpio -o -H newc --quiet > "$top/initrd")
}

# With programs at fixed addresses, the emulator translates each one only once.
options='console=ttyS0 quiet panic=-1 mitigations=off norandmaps init_on_alloc=0'
make_disk "$@"
status=0
for package in ${KERNELS:-linux-image-amd64 linux-image-6.12-amd64}; do
  directory=$(unpack "$package")
  version=${directory##*/linux-image-}
  make_initrd "$directory" "$version"
  share=security_model=none,readonly=on,multidevs=remap
  timeout --foreground 3h qemu-system-x86_64 -accel "${ACCELERATOR:-tcg}" -smp 2 -m 4096 -nographic -no-reboot -nic none \
    -kernel "$directory/boot/vmlinuz-$version" -initrd "$top/initrd" -append "$options" \
    -drive "file=$top/disk,format=raw,if=virtio,snapshot=on,cache=unsafe" \
    -virtfs "local,path=/usr,mount_tag=usr,$share" -virtfs "local,path=$(rustc --print sysroot),mount_tag=toolchain,$share" \
    < /dev/null | sed -u "s/\r//; s/[^[:print:]]//g; s/^/$version: /" | tee "$top/log"
  grep -q 'all tests have passed' "$top/log" || status=1
done
exit "$status"
