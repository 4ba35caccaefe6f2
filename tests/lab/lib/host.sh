# shellcheck shell=bash disable=SC2034,SC2154
# Linux's initiator, driven through nvme-cli and fio.

host1=nqn.2026-12.io.example:host1 # the default
host2=nqn.2026-12.io.example:host2
as_host2=(--hostnqn "$host2" --hostid 00000000-0000-4000-8000-000000000002)

discover() {
    nvme_fabrics discover "$@"
}

# attach [NVME_CONNECT_OPTION...]: connects to $nqn at $address; sets $controller, such as nvme0.
attach() {
    local before=(/sys/class/nvme/*) path
    defer disconnect_all
    # A stall of the emulator must not look like a dead target, hence the long keep-alive time.
    nvme_fabrics connect -n "$nqn" ${host_address:+-w "$host_address"} --reconnect-delay 1 --keep-alive-tmo 30 "$@" || return
    for path in /sys/class/nvme/*; do
        [[ " ${before[*]} " == *" $path "* ]] || controller=${path##*/}
    done
}

# connect [NVME_CONNECT_OPTION...]: attaches, and sets $disk to the block device of namespace 1.
connect() {
    attach "$@"
    await_disk 1
}

# await_disk NSID [VARIABLE]
await_disk() {
    eventually 20 find_disk "$@"
}

# find_disk NSID [VARIABLE]: sets the variable, $disk by default, if $nqn has that namespace.
find_disk() {
    local path
    for path in /sys/block/nvme*; do
        if [[ -b /dev/${path##*/} ]] && file_is "$path/nsid" "$1" && file_is "$path/device/subsysnqn" "$nqn"; then
            printf -v "${2:-disk}" %s "/dev/${path##*/}"
            # The node appears a moment before it can be opened, and trying then may draw a kernel
            # warning. The generic device is made afterwards.
            [[ -c /dev/ng${path##*/nvme} ]] || return 1
            { : <"/dev/${path##*/}"; } 2>/dev/null
            return
        fi
    done
    return 1
}

# udev reads a disk that is new, resized or closed after writing. A disk that goes meanwhile draws warnings.
settle_udev() {
    [[ ! -d /run/udev ]] || udevadm settle
}

# disconnect [CONTROLLER]
disconnect() {
    nvme disconnect -d "${1:-$controller}" >/dev/null
}

disconnect_all() {
    local path
    for path in /sys/class/nvme/*/delete_controller; do
        [[ ! -e $path ]] || echo 1 >"$path"
    done
}

# is_live [CONTROLLER]
is_live() {
    file_is "/sys/class/nvme/${1:-$controller}/state" live
}

# controller_id [CONTROLLER]: it changes whenever the host has to connect again.
controller_id() {
    echo "$(<"/sys/class/nvme/${1:-$controller}/cntlid")"
}

# has_reconnected OLD_ID [CONTROLLER]
has_reconnected() {
    is_live "${2:-}" && [[ $(controller_id "${2:-}") != "$1" ]]
}

# await_reconnect OLD_ID [CONTROLLER]: and ends the step that expect_reconnects began.
await_reconnect() {
    eventually 30 has_reconnected "$@"
    end_step
}

# path_is CONTROLLER ANA_STATE_PATTERN: of its path to namespace 1.
path_is() {
    local path state
    for path in "/sys/class/nvme/$1"/nvme*; do
        file_is "$path/nsid" 1 && { read -r state <"$path/ana_state"; } 2>/dev/null && break
    done
    # shellcheck disable=SC2053 # a pattern is meant
    [[ ${state:-} == $2 ]]
}

# Records the asynchronous events that the kernel passes on to udev, for has_event.
watch_events() {
    tool uevents >"$scratch/events.log" &
    eventually 30 file_is "$scratch/events.log" started
}

# has_event RESULT: such as 0x70f002.
has_event() {
    [[ $(<"$scratch/events.log") == *"NVME_AEN=$1"* ]]
}

# Spreads the I/O for $disk over all of its paths.
use_all_paths() {
    echo round-robin >"/sys/block/${disk##*/}/device/iopolicy"
}

# io COMMAND DEVICE BLOCK [OPTION...]: nvme-cli's read, write or compare of 4 KiB in $scratch/data,
# on a namespace with 512-byte blocks. Unlike I/O through the block layer, it shows the status.
io() {
    [[ -e $scratch/data ]] || head -c 4096 /dev/urandom >"$scratch/data"
    nvme "$1" "$2" --start-block $(($3 * 8)) --block-count 7 --data-size 4096 --data "$scratch/data" "${@:4}"
}

# io_timeout SECONDS: for the connections that follow. See allow_timeouts.
io_timeout() {
    defer eval 'echo 30 >/sys/module/nvme_core/parameters/io_timeout'
    echo "$1" >/sys/module/nvme_core/parameters/io_timeout
}

fio_verifying=(--direct=1 --ioengine=libaio --verify=crc32c --verify_fatal=1 --verify_state_save=0
    --thread --eta=never --clocksource=clock_gettime --disk_util=0 --minimal)

# verify DEVICE [FIO_OPTION...]: writes, then reads all of it back.
verify() {
    fio "${fio_verifying[@]}" --name=verify --filename="$1" --rw=randwrite --size=1M --iodepth=8 "${@:2}" \
        >>"$scratch/fio.log" 2>&1 || fail "fio failed on $1"
}

# start_load DEVICE [FIO_OPTION...]: writes and verifies until stop_load. Sets $load.
start_load() {
    local before
    before=$(completed_writes "$1")
    fio "${fio_verifying[@]}" --name=load --filename="$1" --rw=randwrite --size=1M --iodepth=4 \
        --bsrange=4k-16k --verify_backlog=16 --time_based --runtime=1d "${@:2}" >>"$scratch/fio.log" 2>&1 &
    load=$!
    defer kill_quietly "$load"
    eventually 30 has_written "$1" $((before + 1))
}

# stop_load [PID]: the load must have met no error and no wrong data.
stop_load() {
    local pid=${1:-$load} status=0
    ! has_ended "$pid" || fail "fio ended early"
    kill -TERM "$pid"
    wait "$pid" || status=$?
    # fio adds 128 for the signal that we sent.
    ((status == 0 || status == 128)) || fail "fio exited with status $status"
    # The fifth field of a job's result is its error.
    lacks "$(<"$scratch/fio.log")" 'fio-[0-9.]+;[^;]*;[0-9]+;[1-9]|verify:|verify failed|io_u error'
}

# start_ledger DEVICE...: until stop_ledger, checks that no acknowledged write is lost.
start_ledger() {
    tool ledger "$@" >"$scratch/ledger.log" 2>&1 &
    ledger=$!
    defer kill_quietly "$ledger"
    eventually 30 file_is "$scratch/ledger.log" started
}

stop_ledger() {
    kill -TERM "$ledger"
    wait "$ledger" || fail "a write failed or was lost"
}

kill_quietly() {
    kill -KILL "$1" 2>/dev/null
}

# get_completed_writes DEVICE VARIABLE: how many writes it has completed, over all of its paths.
get_completed_writes() {
    local name=${1##*/} path writes total=0
    local paths=("/sys/block/${name%n*}"c*n"${name##*n}"/stat)
    [[ -e ${paths[0]} ]] || paths=("/sys/block/$name/stat")
    for path in "${paths[@]}"; do
        read -r _ _ _ _ writes _ <"$path" && total=$((total + writes))
    done
    printf -v "$2" %d "$total"
}

# completed_writes DEVICE: prints the same.
completed_writes() {
    local completed
    get_completed_writes "$1" completed
    echo "$completed"
}

has_written() {
    (($(completed_writes "$1") >= $2))
}

# makes_progress DEVICE [SECONDS]: a running load gets more writes done.
makes_progress() {
    eventually "${2:-30}" has_written "$1" $(($(completed_writes "$1") + 32))
}

# put DEVICE BLOCK LETTER [DD_FLAGS]: fills a 4 KiB block with the letter.
put() {
    local data
    printf -v data '%4096s' ''
    dd of="$1" bs=4096 seek="$2" count=1 iflag=fullblock oflag="direct${4:+,$4}" conv=notrunc status=none \
        <<<"${data// /$3}"
}

# block_is DEVICE BLOCK LETTER: the letter 0 stands for zero bytes.
block_is() {
    local data
    dd if="$1" of="$scratch/.block" bs=4096 skip="$2" count=1 iflag=direct status=none
    if [[ $3 == 0 ]]; then
        cmp -n 4096 "$scratch/.block" /dev/zero
    else
        printf -v data '%4096s' ''
        [[ $(<"$scratch/.block") == "${data// /$3}" ]] || fail "block $2 of $1 does not hold '$3'"
    fi
}

# new_key HASH [OWNER_NQN]: prints a DH-HMAC-CHAP key. Hash 0 is none; 1 to 3 are SHA-256 to SHA-512.
new_key() {
    nvme gen-dhchap-key --hmac "$1" --nqn "${2:-$host1}"
}
