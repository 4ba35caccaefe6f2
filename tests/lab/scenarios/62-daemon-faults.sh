# shellcheck shell=bash disable=SC2034,SC2154
# The daemon is killed, starved of buffers, or loses its state.
suite daemon-faults

# serve_many COUNT SIZE [TOP_LEVEL_KEYS]: a subsystem with one file each; sets the array $disks.
serve_many() {
    local index subsystems=()
    for ((index = 0; index < $1; index++)); do
        subsystems+=("$(subsystem "$nqn-$index" "$(ns 1 file "$scratch/$index.img" "\"size\": \"$2\"")")")
    done
    configure_subsystems "$(IFS=, && echo "${subsystems[*]}")" "${3:-}"
    start_daemon
    disks=()
    for ((index = 0; index < $1; index++)); do
        nqn=$nqn-$index connect --queue-size "${queue_size:-128}"
        disks+=("$disk")
    done
}

identities() {
    cat /sys/block/nvme*/{uuid,nguid} /sys/class/nvme/*/serial
}

scenario sigkill 120/3600 sigkill
sigkill() {
    local round before path queue_size=16
    local -A ids
    serve_many "$(pick 4 24)" 2MiB "$two_pollers"
    before=$(identities)
    expect_reconnects
    start_load "${disks[0]}" --filename="$(IFS=: && echo "${disks[*]:1}")" --size="${#disks[@]}M" --iodepth=16
    start_ledger "${disks[@]}"
    for ((round = $(count 2 50); round > 0; round--)); do
        for path in /sys/class/nvme/*; do read -r "ids[${path##*/}]" <"$path/cntlid"; done
        kill_daemon
        start_daemon
        for controller in "${!ids[@]}"; do eventually 120 has_reconnected "${ids[$controller]}"; done
        makes_progress "${disks[0]}"
    done
    stop_ledger
    stop_load
    equals "$(identities)" "$before" "the identities"
}

# Each job is tied to one processor, and so to one queue. A starved one would time out.
scenario huge-io 150/900 huge_io
huge_io() {
    local jobs=() cpu
    serve_many "$(pick 1 4)" 64MiB '"pollers": {"cpus": [1], "buffer_memory": "16MiB"}'
    for disk in "${disks[@]}"; do
        for cpu in 0 1; do
            jobs+=(--name=huge --filename="$disk" --cpus_allowed="$cpu" --offset=$((cpu * 32))M)
        done
    done
    fio "${fio_verifying[@]}" --rw=write --bs=32M --size=32M --loops="$(count 1 2)" "${jobs[@]}" >fio.log 2>&1
    says '"buffer_waits": *[1-9]' statistics || fail "no command had to wait for a buffer"
    measure_daemon
    holds "$resident_kib <= (16 + 32) * 1024" "resident KiB"
}

scenario state-full 60 unwritable_state fill_state 'No space left'
scenario state-read-only 60 unwritable_state freeze_state 'Read-only file system'

fill_state() {
    refused 'No space' cp /dev/zero state/filler
}

freeze_state() {
    mount -o remount,ro state
}

# A known disk is served as itself. A new one waits, as its identity could not be kept.
unwritable_state() {
    local known before
    known=$(ns 1 file "$scratch/a.img" '"size": "4MiB"')
    mount_at "$scratch/state" state -t tmpfs -o size=256k,mode=700
    configure "$known"
    start_daemon
    connect
    before=$(identities)
    expect_reconnects
    start_load "$disk"
    stop_daemon

    "$1"
    configure "$known, $(ns 2 file "$scratch/b.img" '"size": "4MiB"')"
    start_daemon
    makes_progress "$disk"
    refused "$2" ctl health
    not find_disk 2 added
    equals "$(identities)" "$before" "the identities"

    mount -o remount,rw,size=1M state
    await_disk 2 added
    stop_load
}

scenario state-damaged 60 damaged_state
damaged_state() {
    local before
    configure "$(ns 1 file "$scratch/a.img" '"size": "4MiB"')"
    start_daemon
    connect
    before=$(identities)
    expect_reconnects
    start_load "$disk"
    stop_daemon

    cp -a state backup
    find state -type f -size +0 -exec truncate -s -20 {} +
    spawn_daemon
    eventually 20 logged "$scratch/state.*(damaged|restore)"
    eventually 20 has_ended "$daemon"
    cp -a backup/. state
    start_daemon
    makes_progress "$disk"
    stop_load
    equals "$(identities)" "$before" "the identities"
}
