#!/bin/busybox sh
# shellcheck shell=dash
# The lab guest's first process: makes a writable view of the machine's files the root filesystem.
set -e
/bin/busybox --install -s /bin
mkdir /proc /host /changes /new
mount -t proc proc /proc
# Some are optional, for processors with particular instructions, and refuse to load on others.
while read -r module; do insmod "/modules/$module" || true; done </modules/order

mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro host /host
mount -t tmpfs -o mode=755 changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /new

mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t configfs configfs /new/sys/kernel/config
mount -t devtmpfs dev /new/dev
mkdir -p /new/dev/shm /new/dev/pts /new/usr/lib/modules /new/boot /new/etc/nvme
mount -t tmpfs shm /new/dev/shm
mount -t devpts pts /new/dev/pts
mount -t tmpfs -o mode=755 run /new/run
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr

mkdir /new/run/lab
mount -t 9p -o trans=virtio,msize=512000 control /new/run/lab
# shellcheck source=/dev/null
. /new/run/lab/settings
mkdir -p "/new$LAB_OUT"
mount -t 9p -o trans=virtio,msize=512000 out "/new$LAB_OUT"
mount --bind "/new$LAB_KERNEL/lib/modules" /new/usr/lib/modules
mount --bind "/new$LAB_KERNEL/boot" /new/boot
exec switch_root /new /bin/bash /run/lab/guest.sh
