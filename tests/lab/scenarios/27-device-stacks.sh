# shellcheck shell=bash disable=SC2034,SC2154
# Disks as servers have them: on md, NBD and thin pools, and with udev, LVM and mdadm looking on.
suite device-stacks

# Without udev, LVM and mdadm have to make the device nodes themselves.
[[ -d /run/udev ]] || export MDADM_NO_UDEV=1
plain_lvm=(--config 'activation {udev_sync=0 udev_rules=0 monitoring=0} backup {backup=0 archive=0}
    global {thin_check_executable=""}')

# Prints doctor's findings, whatever its verdict.
diagnose() {
    ctl doctor || true
}

# serve_beside_a_null_disk DEVICE: on one poller, as $disk and $null_disk.
serve_beside_a_null_disk() {
    configure "$(ns 1 block "$1"), $(ns 2 null 4MiB)" '' "$one_poller"
    start_daemon
    connect
    await_disk 2 null_disk
}

# null_disk_outruns WRITER: it is read while that process is still stuck.
null_disk_outruns() {
    local reader
    dd if="$null_disk" of=/dev/null bs=4k count=32 iflag=direct status=none &
    reader=$!
    eventually 10 has_ended "$reader"
    wait "$reader"
    not has_ended "$1" || fail "the write was not stuck"
}

scenario hung-array 90 hung_array
hung_array() {
    local leg writer
    load_modules raid1
    for leg in left right; do
        new_loop "$leg" 8M
        new_mapping "$leg" "0 16384 linear ${!leg} 0"
    done
    mdadm --create /dev/md0 --quiet --run --level 1 --raid-devices 2 --assume-clean --bitmap none \
        /dev/mapper/{left,right}
    defer eventually 10 mdadm --quiet --stop /dev/md0
    new_mapping volume '0 8192 linear /dev/md0 0'
    serve_beside_a_null_disk /dev/mapper/volume
    put "$disk" 1 a

    # The first write after a pause waits until the array is marked dirty on both legs.
    eventually 10 file_is /sys/block/md0/md/array_state clean
    defer dmsetup resume right
    dmsetup suspend --nolockfs right
    put "$disk" 1 b &
    writer=$!
    eventually 10 file_is /sys/block/md0/md/array_state write-pending
    null_disk_outruns "$writer"
    dmsetup resume right
    wait "$writer"
    block_is "$disk" 1 b
}

scenario hung-nbd-server 90 hung_nbd_server
hung_nbd_server() {
    local server writer
    load_modules nbd
    new_ext4 "$scratch/fs" 16M
    truncate -s 4M fs/remote.img
    tool sticky_disk /dev/nbd1 fs/remote.img z >server.log 2>&1 &
    server=$!
    defer kill_quietly "$server"
    allow_kernel 'block nbd1: (Receive control failed \(result -(32|104)\)|shutting down sockets)'
    eventually 20 file_is /sys/block/nbd1/size 8192
    serve_beside_a_null_disk /dev/nbd1

    # The server gets stuck in the first request, and the rest is more than the socket holds.
    defer fsfreeze --unfreeze "$scratch/fs"
    fsfreeze --freeze fs
    head -c 3M /dev/urandom >data
    dd if=data of="$disk" bs=3M oflag=direct status=none &
    writer=$!
    eventually 10 says ' ([2-9]|[1-9][0-9]+)$' cat /sys/block/nbd1/inflight
    null_disk_outruns "$writer"
    fsfreeze --unfreeze fs
    wait "$writer"
    cmp -n 3M data fs/remote.img
}

scenario hole-punching 90 hole_punching
hole_punching() {
    local nsid images=('' fs/a.img memory.img) before
    new_ext4 "$scratch/fs" 32M
    truncate -s 8M memory.img
    # With larger granules, scsi_debug's WRITE SAME with UNMAP keeps the old data in partly covered ones.
    new_scsi_disk lbpws=1 lbprz=1 unmap_granularity=1
    configure "$(ns 1 file "$scratch/fs/a.img" '"size": "8MiB"'), $(ns 2 file "$scratch/memory.img"),
        $(ns 3 block /dev/sda)"
    start_daemon
    connect
    head -c 2M /dev/urandom >data
    # What the disk holds after a hole from 512 to 1 MiB + 512, and a discard of one sector at 1.5 MiB.
    cp data expected
    fallocate --punch-hole --offset 512 --length 1M expected
    fallocate --punch-hole --offset 1536K --length 512 expected
    for nsid in 1 2 3; do
        await_disk "$nsid"
        matches "$(nvme id-ns "$disk")" 'dlfeat +: 9'
        dd if=data of="$disk" bs=1M oflag=direct status=none
        before=$(space_taken "${images[nsid]:-}")
        fallocate --punch-hole --offset 512 --length 1M "$disk"
        fallocate --punch-hole --offset 4M --length 4M "$disk"
        nvme dsm "$disk" --ad --slbs 3072 --blocks 1
        holds "$(space_taken "${images[nsid]:-}") <= before - 2000" "sectors in use on namespace $nsid"
        cmp -n 2M expected "$disk"
    done
}

# space_taken [FILE]: prints the sectors that it takes up, or else those that the SCSI disk has mapped.
space_taken() {
    local range ranges total=0
    if [[ -n $1 ]]; then
        stat -c %b "$1"
        return
    fi
    IFS=, read -ra ranges </sys/bus/pseudo/drivers/scsi_debug/map
    for range in "${ranges[@]}"; do total=$((total + ${range#*-} - ${range%-*} + 1)); done
    echo "$total"
}

scenario default-thin-pool 120 default_thin_pool
default_thin_pool() {
    local volume=/dev/mapper/lab--vg-db id
    load_modules dm_thin_pool
    new_loop physical 32M
    vgcreate "${plain_lvm[@]}" --quiet --physicalextentsize 128k lab-vg "$physical"
    defer vgchange "${plain_lvm[@]}" --activate n lab-vg
    lvcreate "${plain_lvm[@]}" --quiet --thin --size 128k --chunksize 64k --poolmetadataspare n \
        --virtualsize 4M --name db lab-vg/small-pool
    configure "$(ns 1 block "$volume")"
    start_daemon
    connect
    id=$(controller_id)
    matches "$(diagnose)" "warning +thin_pool [^>]*$volume" 'lvchange --errorwhenfull y lab-vg/small-pool`'

    lvchange "${plain_lvm[@]}" --errorwhenfull y lab-vg/small-pool
    lacks "$(diagnose)" thin_pool
    allow_kernel 'device-mapper: thin: [0-9:]+ reached low water mark for data device'
    put "$disk" 0 a
    put "$disk" 16 b
    refused 'Capacity Exceeded' io write "$disk" 32
    equals "$(controller_id)" "$id" "the controller's id"
}

scenario file-under-dev 60 file_under_dev
file_under_dev() {
    mkdir /dev/lab-group
    defer rm -r /dev/lab-group
    truncate -s 1M /dev/lab-group/old
    configure "$(ns 1 file /dev/lab-group/old), $(ns 2 file /dev/lab-group/new '"size": "1MiB"')"
    start_daemon
    eventually 10 logged 'new" does not exist, and no file is created under /dev'
    eventually 10 status_has state online
    logged 'old" is a plain file under /dev'
    refused 'no file is created under /dev' ctl export /dev/lab-group/other --size 1MiB --allow-any-host
    equals "$(ls -A /dev/lab-group)" old "what is under /dev"
    matches "$(diagnose)" 'warning +memory +/dev/lab-group/old' 'error +disk [^>]*no file is created under /dev'
}

scenario udev-leaves-the-disk 180 udev_leaves_the_disk
udev_leaves_the_disk() {
    new_scsi_disk dev_size_mb=32
    configure "$(ns 1 block /dev/sda)"
    start_daemon
    connect
    host_makes_a_volume_and_an_array
    disconnect

    defer release_the_hosts_volumes
    start_udev
    udevadm trigger --settle /sys/block/sda
    ctl disable /dev/sda
    disk_is_left_alone
    ctl enable /dev/sda
    stop_daemon
    disk_is_left_alone
    start_daemon
    eventually 10 status_has state online
    kill_daemon
    disk_is_left_alone
    start_daemon
    eventually 10 status_has state online
    matches "$(diagnose)" 'warning +lvm +a partition of /dev/sda' 'warning +md +/dev/sda'
    stop_daemon

    # Any other program's close does it, so udev was watching.
    : <>/dev/sda
    eventually 60 compgen -G '/sys/block/sda/sda1/holders/dm-*'
    eventually 60 compgen -G '/sys/block/sda/sda2/holders/md*'
}

# The host is in the same guest, so this comes before udev is started.
host_makes_a_volume_and_an_array() {
    load_modules dm_mod raid1
    sfdisk --quiet "$disk" <<<$'size=12M\nsize=12M'
    vgcreate "${plain_lvm[@]}" --quiet guest "${disk}p1"
    lvcreate "${plain_lvm[@]}" --quiet --size 4M --name root --zero n --activate n guest
    mdadm --create /dev/md0 --quiet --run --force --level 1 --raid-devices 1 --bitmap none "${disk}p2"
    mdadm --quiet --stop /dev/md0
}

start_udev() {
    defer rm -rf /run/udev /run/lvm /run/mdadm
    env -u DM_DISABLE_UDEV -u MDADM_NO_UDEV /lib/systemd/systemd-udevd --resolve-names never >udev.log 2>&1 &
    defer stop_udev $!
    eventually 30 test -S /run/udev/control
}

# stop_udev PID: its workers would otherwise activate the volumes again after their release.
stop_udev() {
    udevadm settle
    udevadm control --exit
    eventually 30 test ! -e "/proc/$1/exe"
}

disk_is_left_alone() {
    udevadm settle
    [[ ! -e /sys/block/sda/sda1 ]] || fail "udev has had the host's partitions read"
}

release_the_hosts_volumes() {
    dmsetup remove --retry guest-root
    mdadm --quiet --stop --scan
}
