#!/bin/busybox sh
# shellcheck shell=dash
# The first process of a guest that scripts/kernels.sh boots. It mounts the disk, runs the tests and powers off.
/bin/busybox --install -s /bin
for module in /modules/*.ko; do insmod "$module" 2> /dev/null; done
mount -t devtmpfs dev /dev
mount -t ext4 /dev/vda /root
for share in usr toolchain; do mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 $share /root/$share; done
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount --move /dev /root/dev
mkdir /root/dev/pts /root/dev/shm
mount -t devpts -o ptmxmode=666 pts /root/dev/pts
mount -t tmpfs shm /root/dev/shm
ln -s /proc/self/fd /root/dev/fd
ln -s fd/0 /root/dev/stdin
ln -s fd/1 /root/dev/stdout
ln -s fd/2 /root/dev/stderr
ip link set lo up

cat > /root/tests/run << 'END'
export PATH=/toolchain/bin:/usr/local/bin:/usr/bin:/usr/sbin HOME=/root PATHWARD_BIN=/tests/pathward PATHWARD_TEST_SLOW=1
mapfile -t filters < /tests/filters
cd /checkout
ulimit -H -n 524288
failed=0
for name in pathward user; do
  scripts/as-user.sh "/tests/test-$name" --test-threads 3 --color never --nocapture "${filters[@]}" || failed=1
done
unshare --mount /tests/test-root --test-threads 2 --color never --nocapture "${filters[@]}" || failed=1
((failed)) || echo "all tests have passed"
END
exec switch_root /root /bin/bash -c 'bash /tests/run 2>&1 < /dev/null | /bin/cat; echo o > /proc/sysrq-trigger; /bin/sleep 60'
