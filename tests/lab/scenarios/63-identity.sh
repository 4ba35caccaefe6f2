# shellcheck shell=bash disable=SC2034,SC2154
# Disks that are copied, renamed or renumbered, and a state directory that hangs.
suite identity

# states_are STATE...: of the namespaces, in order.
states_are() {
    [[ $(ctl status --json | jq -r '[.subsystems[].namespaces[].state] | join(" ")') == "$*" ]]
}

# restarts_as STATE...
restarts_as() {
    start_daemon
    eventually 10 states_are "$@"
}

forget_later_fingerprints() (
    tool earlier_state "$scratch/state/state.json"
)

scenario ddf-arrays 90 ddf_arrays
ddf_arrays() {
    local name
    load_modules md_mod raid0
    allow_kernel 'block device autoloading is deprecated'
    export MDADM_NO_UDEV=1
    for name in a1 a2 b1 b2; do new_loop "$name" 40M; done
    defer mdadm --stop --scan
    mdadm --create /dev/md10 --run -e ddf -n 2 "$a1" "$a2"
    mdadm --create /dev/md11 --run -l 0 -n 2 /dev/md10
    mdadm --create /dev/md20 --run -e ddf -n 2 "$b1" "$b2"
    mdadm --create /dev/md21 --run -l 0 -n 2 /dev/md20
    matches "$(</sys/block/md11/md/uuid)" '^[0-]+$'
    ln -s /dev/md11 a
    ln -s /dev/md21 b
    configure "$(ns 1 block "$scratch/a"), $(ns 2 block "$scratch/b")"
    restarts_as online online
    stop_daemon

    forget_later_fingerprints
    restarts_as online online
    stop_daemon

    # As after a reboot, the arrays come back with other numbers, and each name leads to the other one.
    mdadm --stop --scan
    mdadm --assemble /dev/md10 "$b2" "$b1"
    mdadm --incremental /dev/md10
    mdadm --assemble /dev/md20 "$a2" "$a1"
    mdadm --incremental /dev/md20
    ln -sf "/dev/$(array_on "$b1")" a
    ln -sf "/dev/$(array_on "$a1")" b
    restarts_as wrong_disk wrong_disk
    swap_names a b
    eventually 10 states_are online online
    matches "$(<state/state.json)" '"mdadm:'
}

# array_on DEVICE: prints the name of the running array that has it as a member.
array_on() {
    awk -v member="${1##*/}[" '$3 == "active" && index($0, member) { print $1 }' /proc/mdstat
}

scenario copied-filesystem 60 copied_filesystem
copied_filesystem() {
    local again
    new_ext4 "$scratch/fs" 16M
    truncate -s 1M fs/a.img fs/b.img
    new_loop_on_the_filesystem
    configure "$(ns 1 file "$scratch/fs/a.img"), $(ns 2 block "$scratch/inner")"
    restarts_as online online
    stop_daemon
    forget_later_fingerprints
    restarts_as online online
    replace_filesystem
    new_loop copy 16M
    dd if="$fs_device" of="$copy" bs=1M status=none
    mount "$copy" fs
    new_loop_on_the_filesystem
    restarts_as wrong_disk wrong_disk

    # The original, under another device number.
    replace_filesystem
    again=$(losetup --find --show fs_device.img)
    defer losetup --detach "$again"
    mount "$again" fs
    new_loop_on_the_filesystem
    restarts_as online online
}

new_loop_on_the_filesystem() {
    ln -sf "$(losetup --find --show fs/b.img)" inner
    defer losetup --detach "$(readlink inner)"
}

replace_filesystem() {
    stop_daemon
    losetup --detach "$(readlink inner)"
    eventually 10 umount fs
}

scenario btrfs-snapshot 90 btrfs_snapshot
btrfs_snapshot() {
    new_loop pool 128M
    mkfs.btrfs -q "$pool"
    mount_at "$scratch/fs" "$pool" -t btrfs
    btrfs subvolume create fs/live
    configure "$(ns 1 file "$scratch/fs/live/a.img" '"size": "1MiB"')"
    restarts_as online
    stop_daemon
    btrfs subvolume snapshot fs/live fs/snapshot
    swap_names fs/live fs/snapshot
    restarts_as wrong_disk
    stop_daemon
    swap_names fs/live fs/snapshot
    umount fs
    mount "$pool" fs
    restarts_as online
}

scenario two-ways-to-one-disk 60 two_ways_to_one_disk
two_ways_to_one_disk() {
    local second
    new_loop first 1M
    second=$(losetup --find --show first.img)
    defer losetup --detach "$second"
    configure "$(ns 1 block "$first"), $(ns 2 block "$second")"
    start_daemon
    eventually 10 status_has state wrong_disk
    status_has state online
}

scenario renumbered-zvols 60 renumbered_zvols
renumbered_zvols() {
    modprobe zram num_devices=3
    defer eventually 10 rmmod zram
    tee /sys/block/zram[012]/disksize <<<1M >/dev/null
    defer rm -r /dev/zvol /dev/rbd
    mkdir -p /dev/zvol/tank/vm /dev/rbd/pool
    ln -s ../../../zram0 /dev/zvol/tank/vm/a
    ln -s ../../../zram1 /dev/zvol/tank/vm/b
    ln -s ../../zram2 /dev/rbd/pool/c
    configure "$(ns 1 block /dev/zram0)"
    start_daemon
    ctl export /dev/zram1 --subsystem "$nqn"
    ctl export /dev/zram2 --subsystem "$nqn"
    matches "$(cat config.d/*)" '"/dev/zvol/tank/vm/b"' '"/dev/rbd/pool/c"'
    stop_daemon

    # The first is configured by the kernel's name, which now means another volume.
    ln -sf ../../../zram2 /dev/zvol/tank/vm/a
    ln -sf ../../zram0 /dev/rbd/pool/c
    restarts_as wrong_disk online online
    configure "$(ns 1 block /dev/zvol/tank/vm/a)"
    ctl reload
    eventually 10 states_are online online online

    # A volume that is known by its name keeps its identity through a rename.
    mv /dev/zvol/tank/vm/{a,renamed}
    configure "$(ns 1 block /dev/zvol/tank/vm/renamed)"
    ctl reload
    stop_daemon
    restarts_as online online online
}

scenario renamed-volume 60 renamed_volume
renamed_volume() {
    local id
    new_loop backing 4M
    new_mapping before "0 8192 linear $backing 0"
    defer dmsetup rename after before
    configure "$(ns 1 block /dev/mapper/before)"
    start_daemon
    connect
    id=$(controller_id)
    dmsetup rename before after
    eventually 10 logged 'before no longer leads to'
    states_are online
    put "$disk" 1 a dsync
    matches "$(ctl status)" 'no longer leads to'

    configure "$(ns 1 block /dev/mapper/after)"
    ctl reload
    lacks "$(ctl status)" 'no longer leads to'
    block_is "$disk" 1 a
    equals "$(controller_id)" "$id" "the controller's id"
}

scenario frozen-state-directory 90 frozen_state_directory
frozen_state_directory() {
    local reserver
    new_ext4 "$scratch/state" 16M
    configure "$(ns 1 file "$scratch/a.img" '"size": "1MiB"')"
    start_daemon
    connect
    defer fsfreeze --unfreeze "$scratch/state"
    fsfreeze --freeze state
    refused 'Internal Error' timeout 20 nvme resv-register "$disk" --nrkey 7 --cptpl 3 &
    reserver=$!
    refused 'has not answered for 10 s' timeout 20 "$bin/nvmeofctl" --socket control.sock disable "$scratch/a.img"
    wait "$reserver"
    put "$disk" 1 a dsync

    fsfreeze --unfreeze state
    eventually 10 ctl health
    disconnect
    stop_daemon
    restarts_as online
    equals "$(ls state/records)" '' 'the list of records'
}
