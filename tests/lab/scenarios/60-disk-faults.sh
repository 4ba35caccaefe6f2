# shellcheck shell=bash disable=SC2034,SC2154
# Disks that hang, fail, fill up, vanish or lose power.
suite disk-faults

neighbour_nqn=nqn.2026-12.io.example:neighbour

# Serves the given disk as namespace 1, with a load running on namespace 2, $sibling.
serve_beside_a_load() {
    configure "$1, $(ns 2 ram 4MiB)" '' "$one_poller"
    start_daemon
    connect --queue-size 16
    await_disk 2 sibling
    start_load "$sibling" --rate_iops=100
}

scenario power-cut-block 90/900 power_cut block
scenario power-cut-file 90/1800 power_cut file

# Makes one block after another durable, by Flush and by FUA in turn, and marks each in the log.
# The log is then replayed, and at every point at which power could fail the marked ones are there.
power_cut() {
    local step steps logged=/dev/mapper/logged
    steps=$(count 4 100)
    new_loop backing 16M
    new_loop journal 256M
    [[ $1 == block ]] || make_ext4 "$backing"
    cp backing.img replayed.img
    new_mapping logged "0 32768 log-writes $backing $journal"
    if [[ $1 == block ]]; then
        configure "$(ns 1 block "$logged")"
    else
        mount_at "$scratch/fs" "$logged" -t ext4 -o commit=3600
        configure "$(ns 1 file "$scratch/fs/a.img" '"size": "8MiB"')"
    fi
    start_daemon
    connect
    start_load "$disk" --offset=4M --size=256k --rate_iops=20

    head -c $(((steps + 1) * 4096)) /dev/urandom >promised
    for ((step = 0; step <= steps; step++)); do
        dd if=promised of=data bs=4096 skip="$step" count=1 status=none
        if ((step == steps)); then
            io write "$disk" "$step"
        elif ((step % 2 == 0)); then
            io write "$disk" "$step" --force-unit-access
        else
            io write "$disk" "$step"
            nvme flush "$disk"
        fi
        dmsetup message logged 0 mark "$((step < steps ? step + 1 : 0))"
    done
    stop_load
    disconnect
    stop_daemon
    [[ $1 == block ]] || umount fs
    remove_mapping logged
    check_replay "$1" "$steps"
}

check_replay() {
    local point name durable=0 points=0
    coproc replay { tool replay_writes journal.img replayed.img; }
    while read -r -u "${replay[0]}" point name && [[ $name != 0 ]]; do
        [[ $point != mark ]] || durable=$name
        if ((durable > 0)); then
            survives "$1" "$durable" || fail "a power cut at a $point after write $durable loses data"
            points=$((points + 1))
        fi
        echo >&"${replay[1]}"
    done
    equals "$durable" "$2" "the last mark"
    # The last write was never flushed. If it were there too, the replay would prove nothing.
    not survives "$1" $((durable + 1))
    note "$durable durable writes, $points power cuts"
}

# survives block|file BLOCKS
survives() {
    local status=0
    if [[ $1 == block ]]; then
        cmp -n $(($2 * 4096)) promised replayed.img
        return
    fi
    cp replayed.img recovered.img
    mount -t ext4 -o loop recovered.img fs || fail "the filesystem does not mount"
    cmp -n $(($2 * 4096)) promised fs/a.img || status=$?
    umount fs
    return "$status"
}

scenario hung-device 150/600 hung_disk device
scenario hung-filesystem 150/600 hung_disk filesystem

hung_disk() {
    local hang thaw hung stuck_load neighbour neighbour_controller neighbour_id flood round
    if [[ $1 == device ]]; then
        new_loop backing 32M
        new_mapping hanging "0 65536 linear $backing 0"
        hung=$(ns 1 block /dev/mapper/hanging)
        hang=(dmsetup suspend --nolockfs hanging) thaw=(dmsetup resume hanging)
    else
        new_ext4 "$scratch/fs" 48M
        hung=$(ns 1 file "$scratch/fs/a.img" '"size": "32MiB"')
        hang=(fsfreeze --freeze "$scratch/fs") thaw=(fsfreeze --unfreeze "$scratch/fs")
    fi
    new_loop healthy 8M
    configure_subsystems "$(subsystem "$nqn" "$hung"), $(subsystem "$neighbour_nqn" "$(ns 1 block "$healthy")")" \
        "$smallest_cap"
    start_daemon
    nqn=$neighbour_nqn connect --keep-alive-tmo 5 --queue-size 16
    neighbour=$disk neighbour_controller=$controller neighbour_id=$(controller_id)
    io_timeout 2
    connect --queue-size 32
    allow_timeouts
    start_load "$disk" --rate_iops=100
    stuck_load=$load
    start_load "$neighbour" --rate_iops=100

    # The full count can outlast the two minutes after which the kernel reports the threads that wait.
    defer eval "echo $(</proc/sys/kernel/hung_task_timeout_secs) >/proc/sys/kernel/hung_task_timeout_secs"
    echo 0 >/proc/sys/kernel/hung_task_timeout_secs
    defer "${thaw[@]}"
    expect_kernel "nvme $controller: I/O .*QID [0-9]+ timeout"
    "${hang[@]}"
    # As much as the poller has buffers for, which the host sends again after each timeout.
    dd if=/dev/zero of="$disk" bs=16M seek=1 count=1 oflag=direct status=none &
    flood=$!
    for ((round = $(count 1 20); round > 0; round--)); do
        eventually 30 has_reconnected "$(controller_id)"
        neighbour_is_served
        # Large commands too, with pauses in which the pool would like to shrink.
        ((round % 5 != 1)) || dd if="$neighbour" of=/dev/null bs=8M count=1 iflag=direct status=none
    done
    eventually 20 says '"buffer_waits": *[1-9]' statistics
    stays_under_the_cap 1
    "${thaw[@]}"
    wait "$flood"
    makes_progress "$disk"
    equals "$(controller_id "$neighbour_controller")" "$neighbour_id" "the neighbour's controller id"

    end_step
    allow_timeouts
    expect_reconnects "$neighbour_controller"
    "${hang[@]}"
    successor_waits_for_the_disk
    "${thaw[@]}"
    makes_progress "$disk" 60
    stop_load
    stop_load "$stuck_load"
}

neighbour_is_served() {
    local keep_alive=0x18
    makes_progress "$neighbour"
    nvme admin-passthru "/dev/$neighbour_controller" --opcode "$keep_alive"
    matches "$(discover)" "$neighbour_nqn" "$nqn"
    lacks "$(ctl status --json)" '"responsive": *false'
}

successor_waits_for_the_disk() {
    local predecessor=$daemon
    # A frozen filesystem still reads, but the load soon comes to a write.
    eventually 20 says '"oldest_in_flight_seconds": *([1-9][0-9]*\.[0-9]*[,}]|0\.[5-9])' statistics
    defer kill_quietly "$predecessor"
    kill -TERM "$predecessor"
    eventually 20 logged 'has not finished; the next daemon will wait'
    lacks "$(rdma resource show qp)" ' pid '
    holds_connections 0
    start_daemon
    makes_progress "$neighbour"
    host_waits_for waiting
}

scenario remove-slow-namespace 90 remove_slow_namespace
remove_slow_namespace() {
    local id writer reload
    new_loop backing 4M
    new_mapping slow "0 8192 linear $backing 0"
    serve_beside_a_load "$(ns 1 block /dev/mapper/slow)"
    id=$(controller_id)
    defer remap slow "0 8192 linear $backing 0"
    # The short form does not sit the delay out, so it can afford a margin.
    remap slow "0 8192 delay $backing 0 $(pick 20000 10000)"
    put "$disk" 1 a &
    writer=$!
    eventually 10 says 'delay 0 1 ' dmsetup status slow

    configure "$(ns 2 ram 4MiB)" '' "$one_poller"
    ctl reload --force &
    reload=$!
    eventually 20 not status_has path /dev/mapper/slow
    makes_progress "$sibling"
    not has_ended "$writer" || fail "the change or the sibling waited for the slow disk"
    not has_ended "$reload" || fail "the reload ended while a write could still land"
    [[ -n $full ]] || remap slow "0 8192 linear $backing 0"
    wait "$writer"
    wait "$reload"
    eventually 40 not find_disk 1
    eventually 40 says '^ *0$' dmsetup info -c --noheadings -o open slow
    block_is "$backing" 1 a
    makes_progress "$sibling"
    stop_load
    equals "$(controller_id)" "$id" "the controller's id"
}

scenario stuck-write-path-closed 90 stuck_write closed
scenario stuck-write-path-silent 90 stuck_write silent

# The host gives up on a write that is stuck in the disk, repeats it on another path, and then
# writes newer data to the same block. On a silent path we never see the host give up.
stuck_write() {
    local sticky first first_id writer controllers
    load_modules nbd
    truncate -s 4M sticky.img
    tool sticky_disk /dev/nbd0 sticky.img o >sticky.log 2>&1 &
    sticky=$!
    defer kill_quietly "$sticky"
    eventually 20 file_is /sys/block/nbd0/size 8192
    two_devices
    listeners="{\"address\": \"$address\"}, {\"address\": \"192.0.2.1\"}" \
        configure "$(ns 1 block /dev/nbd0)" '' "$two_pollers"
    start_daemon
    defer kill -USR1 "$sticky"
    io_timeout 3
    connect --reconnect-delay 60 --queue-size 16
    first=$controller first_id=$(controller_id)
    allow_timeouts "$first"
    expect_reconnects "$first"
    start_load "$disk" --offset=2M --rate_iops=100

    { put "$disk" 0 o && put "$disk" 0 n; } &
    writer=$!
    eventually 10 file_is sticky.log stuck
    [[ $1 == closed ]] || drop_packets 1
    host_address='' attach -a 192.0.2.1 --queue-size 16
    allow_timeouts # the repeated write waits for the stuck one
    eventually 30 not is_live "$first"
    # A target that lets writes overtake needs only milliseconds for both.
    nap 1
    not has_ended "$writer" || fail "a write overtook the stuck one"
    controllers=$(ctl connections --json)
    kill -USR1 "$sticky"
    wait "$writer"
    eventually 10 grep -q landed sticky.log
    block_is "$disk" 0 n
    json_holds "$controllers" "any(.controllers[]; .controller_id == $first_id) == (\"$1\" == \"silent\")"
    makes_progress "$disk"
    stop_load
    # The cleanup ends the disk's server.
    allow_kernel 'block nbd0: (Receive control failed \(result -(32|104)\)|shutting down sockets)'
}

# last_error STATUS: the newest entry of the error log is for namespace 1, with that status.
last_error() {
    matches "$(nvme error-log "/dev/$controller" -e 1)" "$1" 'nsid[[:space:]]+: 0x1'
}

scenario disk-errors 60 disk_errors
disk_errors() {
    new_loop backing 4M
    new_mapping flaky "0 8192 linear $backing 0"
    serve_beside_a_load "$(ns 1 block /dev/mapper/flaky)"
    put "$disk" 1 a
    remap flaky "0 8192 flakey $backing 0 0 3600"
    refused 'Unrecovered Read Error' io read "$disk" 1
    last_error 'Unrecovered Read Error'
    refused 'Write Fault' io write "$disk" 1
    last_error 'Write Fault'
    allow_io_errors "$disk" 0x2 0x80 'critical medium'
    refused 'Input/output error|No data available' put "$disk" 1 b
    end_step
    remap flaky "0 8192 linear $backing 0"
    block_is "$disk" 1 a
    put "$disk" 1 c dsync

    # After a failed flush nobody knows what was lost, so flushes fail until the disk is reopened.
    remap flaky "0 8192 flakey $backing 0 0 3600"
    refused 'Write Fault' nvme flush "$disk"
    remap flaky "0 8192 linear $backing 0"
    refused 'Write Fault' nvme flush "$disk"
    refused 'Write Fault' io write "$disk" 1 --force-unit-access
    refused 'flush' ctl health
    allow_requeues
    ctl enable /dev/mapper/flaky
    eventually 10 nvme flush "$disk"
    end_step
    stop_load
}

scenario full-filesystem 60 full_filesystem
full_filesystem() {
    mount_at "$scratch/fs" small -t tmpfs -o size=256k
    serve_beside_a_load "$(ns 1 file "$scratch/fs/a.img" '"size": "4MiB"')"
    put "$disk" 1 a
    refused 'No space' cp /dev/zero fs/filler
    refused 'Capacity Exceeded' io write "$disk" 2
    last_error 'Capacity Exceeded'
    block_is "$disk" 1 a
    rm fs/filler
    put "$disk" 2 b dsync
    block_is "$disk" 2 b
    stop_load
}

scenario full-thin-pool 60 full_thin_pool
full_thin_pool() {
    new_loop metadata 4M
    new_loop chunks 4M
    local pool="thin-pool $metadata $chunks 128 0 1 error_if_no_space"
    new_mapping pool "0 256 $pool"
    dmsetup message pool 0 create_thin 0
    new_mapping thin '0 8192 thin /dev/mapper/pool 0'
    serve_beside_a_load "$(ns 1 block /dev/mapper/thin)"
    put "$disk" 0 a
    expect_kernel 'device-mapper: thin: [0-9:]+ reached low water mark for data device'
    put "$disk" 16 b
    refused 'Capacity Exceeded' io write "$disk" 32
    last_error 'Capacity Exceeded'
    end_step
    remap pool "0 8192 $pool"
    put "$disk" 32 c dsync
    block_is "$disk" 32 c
    block_is "$disk" 0 a
    stop_load
}

scenario shrunk-disk 60 shrunk_disk
shrunk_disk() {
    new_loop backing 4M
    new_mapping shrinking "0 8192 linear $backing 0"
    serve_beside_a_load "$(ns 1 block /dev/mapper/shrinking)"
    put "$disk" 1000 a
    allow_requeues
    remap shrinking "0 4096 linear $backing 0"
    # Which of the two depends on whether the daemon has measured the disk since.
    refused 'Internal Path Error|LBA Out of Range' io write "$disk" 1000
    eventually 20 file_is "/sys/block/${disk##*/}/size" 4096
    refused 'LBA Out of Range' io read "$disk" 1000
    last_error 'LBA Out of Range'
    end_step
    put "$disk" 1 b dsync
    remap shrinking "0 8192 linear $backing 0"
    eventually 20 file_is "/sys/block/${disk##*/}/size" 8192
    block_is "$disk" 1000 a
    stop_load
}

scenario unplugged-disk 60 unplugged_disk
unplugged_disk() {
    local scan writer
    new_scsi_disk
    ln -s /dev/sda by-id
    scan=$(echo /sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/scsi_host/host*/scan)
    serve_beside_a_load "$(ns 1 block "$scratch/by-id")"
    put "$disk" 1 a
    allow_requeues
    allow_kernel '\] (I/O|device offline) error, dev sda, '
    echo 1 >/sys/block/sda/device/delete
    # Which of them depends on how far the daemon and the host have come in noticing it.
    refused 'Internal Path Error|Asymmetric Access Inaccessible|temporarily unavailable' io write "$disk" 1
    host_waits_for waiting
    put "$disk" 2 b &
    writer=$!

    echo '- - -' >"$scan"
    eventually 10 compgen -G '/dev/sd?'
    ln -sf /dev/sd? by-id
    wait "$writer"
    block_is "$disk" 1 a
    block_is "$disk" 2 b
    end_step

    # The disk's cache went with it.
    refused 'Write Fault' nvme flush "$disk"
    last_error 'Write Fault'
    allow_requeues
    ctl enable "$scratch/by-id"
    eventually 10 nvme flush "$disk"
    stop_load
}

# The host has reconnected, and the daemon gives that state as the reason for keeping it waiting.
host_waits_for() {
    eventually 30 is_live
    eventually 10 status_has state "$1"
    eventually 10 path_is "$controller" inaccessible
}

scenario swapped-disks 60 swapped_disks
swapped_disks() {
    local sums
    new_loop one 2M
    new_loop two 2M
    new_mapping one "0 4096 linear $one 0"
    new_mapping two "0 4096 linear $two 0"
    ln -s /dev/mapper/one sdb
    ln -s /dev/mapper/two sdc
    configure "$(ns 1 block "$scratch/sdb"), $(ns 2 block "$scratch/sdc")"
    start_daemon
    connect
    put "$disk" 500 a
    start_load "$disk" --rate_iops=200
    expect_reconnects
    stop_daemon
    sums=$(cksum one.img two.img)

    swap_names sdb sdc
    start_daemon
    host_waits_for wrong_disk
    not status_has state online
    equals "$(cksum one.img two.img)" "$sums" "the disks' contents"
    swap_names sdb sdc
    makes_progress "$disk"
    end_step
    block_is "$disk" 500 a
    stop_load
}

swap_names() {
    mv "$1" "$1.old" && mv "$2" "$1" && mv "$1.old" "$2"
}

scenario late-mount 60 late_mount
late_mount() {
    new_ext4 "$scratch/fs" 16M
    configure "$(ns 1 file "$scratch/fs/a.img" '"size": "4MiB"')"
    start_daemon
    connect
    put "$disk" 500 a
    start_load "$disk" --rate_iops=200
    expect_reconnects
    stop_daemon
    umount fs
    start_daemon
    host_waits_for waiting
    [[ ! -e fs/a.img ]] || fail "a blank file was created under the mount point"
    mount "$fs_device" fs
    makes_progress "$disk"
    end_step
    block_is "$disk" 500 a
    stop_load
}
