# shellcheck shell=bash disable=SC2154
# The part of scripts/demo that runs in the guest.
root=$1 bin=$1/build/bin
PATH=$bin:$PATH
# shellcheck source=tests/lab/lib/all.sh
source "$root/tests/lab/lib/all.sh"
new_scratch demo
stop_at_errors
cd "$scratch" || exit

heading() {
    printf '\n== %s\n' "$1"
}

show() {
    echo "# $*"
    eval "$*"
}

is_healthy() {
    nvmeofctl health >/dev/null 2>&1
}

heading "The target: one file, exported to one host"
cat >config.json <<JSON
{
  "listeners": [{ "address": "$address" }],
  "subsystems": [{
    "nqn": "$nqn",
    "hosts": [{ "nqn": "$host1" }],
    "namespaces": [{ "nsid": 1, "type": "file", "path": "$scratch/disk.img", "size": "256MiB" }]
  }]
}
JSON
show cat config.json
echo "# nvmeofd --config config.json &"
nvmeofd --config config.json &
daemon=$!
eventually 60 is_healthy

heading "The host finds it and connects"
show nvme discover -t rdma -a "$address" -s 4420
show nvme connect -t rdma -a "$address" -s 4420 -n "$nqn"
await_disk 1
show nvme list

heading "A filesystem, written and read back"
mkdir mnt
show mkfs.ext4 -q "$disk"
show mount "$disk" mnt
show 'head -c 4M /dev/urandom | tee mnt/data | sha256sum | tee written'
show umount mnt
show mount "$disk" mnt
show 'sha256sum <mnt/data | tee read'
show cmp written read
show umount mnt

heading "What the target sees"
show nvmeofctl status

heading "The host disconnects"
show nvme disconnect -n "$nqn"
stop_daemon
printf '\nThe data came back intact.\n'
