# shellcheck shell=bash disable=SC2034,SC2154
# What a host can do with a disk, and what the daemon says when it cannot serve one.
suite disks

scenario ipv6 60 serves_ipv6
serves_ipv6() {
    address=2001:db8::1
    ip address add "$address/64" dev lab0 nodad
    defer ip address delete "$address/64" dev lab0
    listeners='{"address": "::"}, {"address": "0.0.0.0"}' configure "$(ns 1 ram 4MiB)"
    start_daemon
    matches "$(discover)" "adrfam: +ipv6" "traddr: +$address"
    connect
    put "$disk" 1 a
    block_is "$disk" 1 a
}

scenario geometry 60 reports_geometry
reports_geometry() {
    local large native
    new_scsi_disk physblk_exp=3 opt_blks=256 lbpu=1 unmap_granularity=16
    new_loop backing 8M --sector-size 4096
    configure "$(ns 1 block /dev/sda), $(ns 2 ram 8MiB '"block_size": 4096'), $(ns 3 block "$backing")"
    start_daemon
    connect
    queue_has "$disk" logical_block_size=512 physical_block_size=4096 optimal_io_size=131072
    matches "$(nvme id-ns "$disk")" 'npdg +: 15'

    await_disk 2 large
    await_disk 3 native
    queue_has "$large" logical_block_size=4096
    queue_has "$native" logical_block_size=4096
    verify "$large:$native" --bsrange=4k-64k --size=512k
    put "$native" 2047 z
    block_is "$backing" 2047 z
}

queue_has() {
    local setting
    for setting in "${@:2}"; do
        equals "$(<"/sys/block/${1##*/}/queue/${setting%=*}")" "${setting#*=}" "${setting%=*}"
    done
}

scenario read-only 60 read_only_and_write_protection
read_only_and_write_protection() {
    local protected
    truncate -s 1M a.img
    put a.img 1 a
    configure "$(ns 1 file "$scratch/a.img" '"read_only": true'), $(ns 2 ram 1MiB)"
    start_daemon
    connect
    equals "$(<"/sys/block/${disk##*/}/ro")" 1 "the disk's read-only flag"
    refused 'Write Protected' io write "$disk" 1
    refused 'Write Protected' nvme write-zeroes "$disk" --start-block 8 --block-count 7
    refused 'Write Protected' nvme dsm "$disk" --ad --slbs 8 --blocks 8
    block_is "$disk" 1 a

    await_disk 2 protected
    nvme set-feature "$protected" -n 2 --feature-id 0x84 --value 1
    refused 'Write Protected' io write "$protected" 1
    io read "$protected" 1
    nvme set-feature "$protected" -n 2 --feature-id 0x84 --value 0
    io write "$protected" 1
}

scenario discard-and-zeroes 60 discard_and_zeroes
discard_and_zeroes() {
    local nsid images=('' backing.img fs/a.img) before
    new_loop backing 8M
    new_ext4 "$scratch/fs" 16M
    configure "$(ns 1 block "$backing"), $(ns 2 file "$scratch/fs/a.img" '"size": "8MiB"')"
    start_daemon
    connect
    for nsid in 1 2; do
        await_disk "$nsid"
        dd if=/dev/zero of="$disk" bs=512k seek=2 count=1 oflag=direct status=none
        before=$(stat -c %b "${images[nsid]}")
        blkdiscard -f --offset 1M --length 512K "$disk"
        holds "$(stat -c %b "${images[nsid]}") <= before - 1024" "sectors in use after a discard"

        put "$disk" 1 a
        put "$disk" 2 b
        nvme write-zeroes "$disk" --start-block 8 --block-count 7
        block_is "$disk" 1 0
        block_is "$disk" 2 b
    done
}

scenario compare-copy-verify 60 compare_copy_verify
compare_copy_verify() {
    configure "$(ns 1 file "$scratch/a.img" '"size": "1MiB"')"
    start_daemon
    connect
    io write "$disk" 0
    io compare "$disk" 0
    refused 'Compare Failure' io compare "$disk" 1

    put "$disk" 3 a
    put "$disk" 7 b
    nvme copy "$disk" --sdlba 80 --slbs 56,24,0 --blocks 7,7,7
    block_is "$disk" 10 b
    block_is "$disk" 11 a
    io compare "$disk" 12
    refused 'LBA Out of Range' nvme copy "$disk" --sdlba 0 --slbs 2047 --blocks 1

    nvme verify "$disk" --start-block 0 --block-count 2047
    refused 'LBA Out of Range' nvme verify "$disk" --start-block 1 --block-count 2047
}

scenario log-pages 60 log_pages
log_pages() {
    configure "$(ns 1 ram 4MiB)" '"allow_any_host": true, "serial": "LAB0001", "model": "Lab disk"'
    start_daemon
    connect
    local device=/dev/$controller
    matches "$(nvme id-ctrl "$device")" 'sn +: LAB0001' 'mn +: Lab disk' 'mdts +: 8' 'ver +: 0x20000'
    dd if=/dev/zero of="$disk" bs=256k count=4 oflag=direct status=none
    matches "$(nvme smart-log "$device")" 'host_write_commands[[:space:]]+: 4'$'\n' 'Data Units Written[[:space:]]+: 3 '
    refused 'LBA Out of Range' io read "$disk" 5000
    matches "$(nvme error-log "$device" -e 1)" 'error_count[[:space:]]+: [1-9]' 'LBA Out of Range' 'nsid[[:space:]]+: 0x1'
    matches "$(nvme fw-log "$device")" 'afi +: 0x1' "frs1 +: .*\($(<"/sys/class/nvme/$controller/firmware_rev" tr -d ' ')"
    matches "$(nvme effects-log "$device" --csi 0)" 'Identify' 'Write Zeroes'
    matches "$(nvme supported-log-pages "$device")" 'LID 0x2'
    matches "$(nvme ana-log "$device")" 'state[[:space:]]+:[[:space:]]+optimized'

    # The host learns of this by an asynchronous event and the log of changed namespaces.
    configure "$(ns 1 ram 4MiB), $(ns 2 ram 4MiB)" '"allow_any_host": true, "serial": "LAB0001", "model": "Lab disk"'
    kill -HUP "$daemon"
    await_disk 2
}

scenario held-disks 60 held_disks_are_refused
held_disks_are_refused() {
    new_ext4 "$scratch/fs" 16M
    new_loop held 4M
    new_mapping holder "0 8192 linear $held 0"
    configure "$(ns 1 block "$fs_device"), $(ns 2 block "$held")"
    start_daemon
    eventually 10 logged "$fs_device.*mounted.*$scratch/fs"
    eventually 10 logged "$held.*holder"
    refused 'mounted' ctl health

    umount fs
    remove_mapping holder
    eventually 20 ctl health
    expect_kernel "$fs_device: Can't open blockdev"
    refused 'busy|already mounted' mount "$fs_device" fs
}

scenario without-io-uring 60 serves_without_io_uring
serves_without_io_uring() {
    defer eval 'echo 0 >/proc/sys/kernel/io_uring_disabled'
    echo 2 >/proc/sys/kernel/io_uring_disabled
    new_loop backing 4M
    configure "$(ns 1 block "$backing")"
    start_daemon
    connect
    verify "$disk" --bsrange=512-64k --size=512k --end_fsync=1
    logged io_uring
}

scenario low-memlock 60 low_memlock_is_explained
low_memlock_is_explained() {
    configure "$(ns 1 ram 4MiB)"
    start_daemon prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock
    eventually 5 logged 'may lock only 64 KiB.*LimitMEMLOCK'
    allow_kernel 'rxe0: pd#[0-9]+ rxe_reg_user_mr: returned err = -12$' # ENOMEM
    refused 'rejected' ctl probe "$address"
    eventually 5 logged 'rejected a connection.*may lock only 64 KiB.*LimitMEMLOCK'
}

scenario busy-port 60 busy_port_is_explained
busy_port_is_explained() {
    new_loop backing 4M
    start_nvmet "$backing"
    configure "$(ns 1 ram 4MiB)"
    spawn_daemon
    eventually 20 logged '4420.*(in use|busy).*nvmet'
    stop_nvmet
    eventually 20 daemon_listens
}

scenario no-rdma-device 60 missing_device_is_explained
missing_device_is_explained() {
    rdma link delete rxe0
    defer eval '[[ -e /sys/class/infiniband/rxe0 ]] || rdma link add rxe0 type rxe netdev lab0'
    configure "$(ns 1 ram 4MiB)"
    spawn_daemon
    eventually 20 logged '[Nn]o RDMA device'
    rdma link add rxe0 type rxe netdev lab0
    eventually 20 daemon_listens
    connect
}

scenario idle 120/300 idle_costs_little
idle_costs_little() {
    local began span share wakes
    local -A used_before slices_before
    configure "$(ns 1 null 1GiB)" '' "$one_poller"
    start_daemon
    connect --keep-alive-tmo 5
    begin_idling
    # Longer than each of the daemon's timers. Buffers that connecting took go back within ten seconds.
    nap "$(pick 12 60)"
    measure_idling
    measure_daemon
    note "idle with a host: $((share / 100)).$((share / 10 % 10))$((share % 10))% of an emulated core," \
        "$((wakes * 1000 / span)) wake-ups a second, $resident_kib KiB resident"
    holds "$share < 100" 'hundredths of a percent of a core'
    holds "$wakes * 1000 / $span <= 20" 'wake-ups a second'
    holds "$resident_kib <= 32 * 1024" 'resident KiB'
}

begin_idling() {
    local task
    now began
    for task in "/proc/$daemon/task"/*; do
        read -r "used_before[${task##*/}]" _ "slices_before[${task##*/}]" <"$task/schedstat" || true
    done
}

# Sets $span in milliseconds, $share in hundredths of a percent, and $wakes, all since begin_idling.
# It goes thread by thread, so that one that has ended takes nothing off the sums.
measure_idling() {
    local task used slices nanoseconds=0
    wakes=0
    for task in "/proc/$daemon/task"/*; do
        read -r used _ slices <"$task/schedstat" || continue
        nanoseconds=$((nanoseconds + used - ${used_before[${task##*/}]:-0}))
        wakes=$((wakes + slices - ${slices_before[${task##*/}]:-0}))
    done
    elapsed "$began" span
    share=$((nanoseconds / 100 / span))
}
