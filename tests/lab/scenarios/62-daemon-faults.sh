# shellcheck shell=bash disable=SC2034,SC2154
# The daemon is killed, starved of buffers, or loses its state.
suite daemon-faults

smallest_cap='"pollers": {"cpus": [1], "buffer_memory": "16MiB"}'

# stays_under_the_cap RDMA_DEVICES: the program, its libraries and the admin queues take up to 32 MiB more.
stays_under_the_cap() {
    local buffer_kib pinned_kib
    [[ $(ctl status --json) =~ \"buffer_bytes\":\ *([0-9]+) ]] && buffer_kib=$((BASH_REMATCH[1] / 1024))
    holds "$buffer_kib <= 16 * 1024" "the buffers' KiB"
    # Memory can stay pinned after it is unmapped. Each device counts a buffer, and so does io_uring.
    [[ $(<"/proc/$daemon/status") =~ VmPin:[[:space:]]*([0-9]+) ]] && pinned_kib=${BASH_REMATCH[1]}
    holds "$pinned_kib <= (($1 + 1) * 16 + 8) * 1024" "pinned KiB"
    measure_daemon
    holds "$resident_kib <= (16 + 32) * 1024" "resident KiB"
    note "KiB: $buffer_kib of buffers, $pinned_kib counted as pinned, $resident_kib resident"
}

# serve_many COUNT SIZE TOP_LEVEL_KEYS [NVME_CONNECT_OPTION...]: a subsystem with one file each; sets $disks.
serve_many() {
    local index subsystems=()
    for ((index = 0; index < $1; index++)); do
        subsystems+=("$(subsystem "$nqn-$index" "$(ns 1 file "$scratch/$index.img" "\"size\": \"$2\"")")")
    done
    configure_subsystems "$(IFS=, && echo "${subsystems[*]}")" "$3"
    start_daemon
    disks=()
    for ((index = 0; index < $1; index++)); do
        nqn=$nqn-$index connect "${@:4}"
        disks+=("$disk")
    done
}

identities() {
    cat /sys/block/nvme*/{uuid,nguid,queue/logical_block_size} /sys/class/nvme/*/serial
}

scenario sigkill 120/3600 sigkill
sigkill() {
    local round kills before began queues controllers
    kills=$(count 2 50)
    serve_many "$(pick 4 24)" 2MiB "$two_pollers" --queue-size 16
    before=$(identities)
    measure_daemon
    queues=$connections
    controllers=(/sys/class/nvme/*)
    start_load "${disks[0]}" --filename="$(IFS=: && echo "${disks[*]:1}")" --size="${#disks[@]}M" --iodepth=16
    start_ledger "${disks[@]}"
    now began
    for ((round = 0; round < kills; round++)); do
        expect_reconnects "${controllers[@]##*/}"
        # Linux queues only a few handshakes for tlshd, by its memory. The other controllers try again.
        [[ -z $tls ]] || allow_kernel "nvme $any_controller: queue [0-9]+: failed to start TLS: -11\$"
        kill_daemon
        spawn_daemon
        eventually 120 all_have_reconnected "$queues"
        await_writes /sys/class/nvme/*
        end_step
    done
    elapsed "$began" began
    note "$kills kills with ${#disks[@]} subsystems, $((began / kills)) ms each"
    stop_ledger
    stop_load
    equals "$(identities)" "$before" "the identities"
}

# all_have_reconnected QUEUES
all_have_reconnected() {
    local path
    not has_ended "$daemon" || fail "the daemon has exited"
    for path in /sys/class/nvme/*; do is_live "${path##*/}" || return; done
    holds_connections "$1"
}

# No load stops before all have written and verified 32 MiB, so a queue that is starved never would.
scenario huge-io 150/900 huge_io
huge_io() {
    local loads=()
    two_devices
    local listeners="{\"address\": \"192.0.2.1\"}, {\"address\": \"$address\"}"
    address=192.0.2.1 host_address='' serve_many "$(pick 3 8)" 32MiB "$smallest_cap" --nr-io-queues 1
    for disk in "${disks[@]}"; do
        start_load "$disk" --rw=write --size=32M --bsrange=32M-32M --iodepth=1 --verify_backlog=1
        loads+=("$load")
    done
    for disk in "${disks[@]}"; do eventually "$(pick 90 600)" is_in_second_pass "$disk"; done
    # The buffers have left no room for a second device's shared receives.
    nqn=$nqn-0 attach --queue-size 16
    stays_under_the_cap 2
    for load in "${loads[@]}"; do stop_load; done
    json_holds "$(statistics)" 'all(.result.usage[]; .buffer_waits > 0 and .read.errors + .write.errors == 0)'
}

is_in_second_pass() {
    local name=${1##*/} sectors
    local paths=("/sys/block/${name%n*}"c*n1/stat)
    read -r _ _ _ _ _ _ sectors _ <"${paths[0]}" && ((sectors * 512 > 32 << 20))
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
    start_load "$disk" --rate_iops=200
    expect_reconnects
    stop_daemon

    "$1"
    configure "$known, $(ns 2 file "$scratch/b.img" '"size": "4MiB"')"
    start_daemon
    makes_progress "$disk"
    end_step
    refused "$2" ctl health
    logged "$scratch/state.*$2.*make room in the state directory, or make it writable"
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
    start_load "$disk" --rate_iops=200
    expect_reconnects
    stop_daemon

    cp state/state.json backup.json
    truncate -s -20 state/state.json
    refuses_state 'is damaged: it is not JSON'
    sed 's/"block_size": 512/"block_size": 4096/' backup.json >state/state.json
    refuses_state 'is damaged: its checksum is wrong'
    rm state/state.json
    refuses_state 'is missing'

    cp backup.json state/state.json
    start_daemon
    makes_progress "$disk"
    end_step
    stop_load
    equals "$(identities)" "$before" "the identities"
}

refuses_state() {
    local status=0
    spawn_daemon
    eventually 10 has_ended "$daemon"
    wait "$daemon" || status=$?
    equals "$status" 78 "the exit status"
    logged "$scratch/state/state.json $1.*Restore it from a backup"
}
