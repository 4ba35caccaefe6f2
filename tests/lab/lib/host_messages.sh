# shellcheck shell=bash disable=SC2034,SC2154
# What Linux's initiator logs, from drivers/nvme/host of 6.1 and 6.12. Each function lists it for
# one step: see kernel_log.sh. Controllers are names such as nvme0, and $controller by default.

any_controller='nvme[0-9]+'

# Sets $prefix to a pattern for how the lines of those controllers start.
controller_prefix() {
    local IFS='|'
    prefix="nvme (${*:-$controller}): "
}

# allow_requeues [CONTROLLER...]: I/O to the disks of their subsystems waits for a path.
allow_requeues() {
    local name path IFS='|' instances=()
    for name in "${@:-$controller}"; do
        for path in /sys/class/nvme-subsystem/*/"$name"; do
            path=${path%/*}
            [[ ! -e $path ]] || instances+=("${path##*-subsys}")
        done
    done
    ((${#instances[@]} > 0)) || fail "no such controller: ${*:-$controller}"
    allow_kernel "block nvme(${instances[*]})n[0-9]+: no usable path - requeuing I/O"
}

# allow_cancelled_commands [CONTROLLER...]: the host ends commands itself when it takes a connection down.
# Their statuses, 370h and 371h, or EINTR, cannot come from a target. Keep Alive shows the first two as 4 and 10.
allow_cancelled_commands() {
    local prefix
    controller_prefix "$@"
    allow_kernel "$prefix.*[^0-9](88[01]|0x37[01]|-4|0xfffffffc)([^0-9]|\$)" \
        "${prefix}Connect command failed: host path error" "${prefix}long keepalive RTT" \
        "${prefix}failed nvme_keep_alive_end_io error=(4|10)\$"
}

# allow_failed_work_requests STATUSES [CONTROLLER...]: values of ib_wc_status, as in '5|12'.
allow_failed_work_requests() {
    local prefix
    controller_prefix "${@:2}"
    allow_kernel "$prefix(RECV|SEND|ASYNC|MEMREG|LOCAL_INV) for CQE [^ ]+ failed with status .* \(($1)\)\$"
}

# allow_reconnects [CONTROLLER...]: they may lose their connections, and make them again.
allow_reconnects() {
    local prefix
    controller_prefix "$@"
    allow_kernel "${prefix}starting error recovery" "${prefix}Failed reconnect attempt"
    if [[ $transport == tcp ]]; then
        # EPIPE, ECONNRESET, ETIMEDOUT and ECONNREFUSED.
        allow_kernel "${prefix}(failed to (connect socket:|send request|send icreq, error|receive icresp, error)|receive failed: |queue [0-9]+: receive failed:) -(32|104|110|111)\$"
    else
        # A connection is rejected where nothing listens (8), or by rdma_cm for a listener that is going (28).
        allow_kernel "${prefix}Connect rejected: status (8 \(|28 \(consumer defined\) nvme status 0 )" \
            "${prefix}rdma connection establishment failed \(-(104|110)\)"
        # Flushed; sent to a process whose memory went before its queue pair; or never acknowledged.
        allow_failed_work_requests '5|11|12' "$@"
    fi
    allow_cancelled_commands "$@"
    allow_requeues "$@"
    # udev reads a disk whenever fio closes it. Linux does not retry read-ahead (flag 0x80000) that it has aborted.
    [[ ! -d /run/udev ]] || allow_kernel 'I/O Cmd\(0x2\) @ LBA .* I/O Error \(sct 0x3 / sc 0x71\)' \
        'I/O error, dev nvme[0-9]+c[0-9]+n[0-9]+, sector [0-9]+ op 0x0:\(READ\) flags 0x[0-9a-f]*8[0-9a-f]{4} '
}

# expect_reconnects [CONTROLLER...]: each of them loses its connection.
expect_reconnects() {
    local name required=()
    allow_reconnects "$@"
    for name in "${@:-$controller}"; do required+=("nvme $name: starting error recovery"); done
    expect_kernel "${required[@]}"
}

# expect_restart: the service restarts. A host on plain TCP keeps its connections, and has nothing to log.
expect_restart() {
    [[ $transport == tcp && -z $tls ]] || expect_reconnects "$controller"
}

# allow_timeouts [CONTROLLER...]: commands may time out, upon which the host reconnects. After io_timeout
# that goes for as long as there is I/O, since a stall of the emulator is enough.
allow_timeouts() {
    local prefix
    controller_prefix "$@"
    allow_reconnects "$@"
    allow_kernel "${prefix}I/O .*QID [0-9]+ timeout"
}

# expect_refused_host HOST_NQN: $nqn answers its Connect with Invalid Host, 4184h. The controller never
# gets as far as having a name that we could know.
expect_refused_host() {
    expect_kernel "nvme $any_controller: Connect for subsystem $nqn is not allowed, hostnqn: $1" \
        "nvme $any_controller: failed to connect queue: 0 ret=$((0x4184))\$"
}

# allow_io_errors DISK SCT SC WORDS: I/O through the block layer fails with that status, such as 0x2 0x80,
# which the block layer calls "WORDS error". The kernel limits the rate of these lines, so none is required.
allow_io_errors() {
    local name=${1##*/}
    name="${name%n*}(c[0-9]+)?n${name##*n}"
    allow_kernel "$name: .* @ LBA .*\(sct $2 / sc $3\)" "\] $4 error, dev $name, "
}

# allow_lost_disk DISK: its last controller is deleted under load, so the host fails its I/O.
allow_lost_disk() {
    allow_io_errors "$1" 0x3 '0x7[01]' '(I/O|recoverable transport)'
    allow_kernel "block ${1##*/}: no available path - failing I/O" "Buffer I/O error on dev ${1##*/},"
}
