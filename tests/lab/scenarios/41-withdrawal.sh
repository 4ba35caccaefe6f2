# shellcheck shell=bash disable=SC2034,SC2154
# Commands that take write access away succeed only once the writes that a disk already has are over.

scenario withdrawal-waits-for-writes 120 withdrawals_wait
withdrawals_wait() {
    local held=/dev/mapper/held drop_in
    new_loop backing 4M
    new_mapping held "0 8192 linear $backing 0"
    configure_subsystems ''
    start_daemon
    drop_in=$(ctl export "$held" --subsystem "$nqn" --host "$host1" --listen "$(endpoint)" --json | jq -r .file)
    cp "$drop_in" exported.json
    connect --nr-io-queues 1
    defer dmsetup resume held
    # The host repeats nothing that nvme-cli sends, and logs nothing when it fails.
    allow_requeues

    waits_for_a_write 1 'is drained' ctl drain "$(endpoint)" --force
    ctl undrain "$(endpoint)"
    eventually 20 path_is "$controller" optimized

    jq '.subsystems[0].namespaces[0].hosts = [{nqn: $host, read_only: true}]' --arg host "$host1" \
        exported.json >"$drop_in"
    waits_for_a_write 2 'applying: change namespace 1 .*hosts' ctl reload
    cp exported.json "$drop_in" && ctl reload

    expect_reconnects
    waits_for_a_write 3 'ended.*administrator' ctl disconnect "$host1"
    eventually 20 path_is "$controller" optimized
    eventually 20 is_live

    allow_refusal
    waits_for_a_write 4 'applying: remove host' ctl deny "$nqn" "$host1"
}

# A denied host tries again after a second, which the scenario may not last.
allow_refusal() {
    allow_kernel "nvme $controller: Connect for subsystem $nqn is not allowed, hostnqn: $host1" \
        "nvme $controller: failed to connect queue: 0 ret=$((0x4184))\$"
    allow_lost_disk "$disk"
}

# waits_for_a_write BLOCK LOGGED COMMAND...: the command, whose change the daemon logs like that, goes on for as
# long as a write to the block is held in the disk. Once it has succeeded, the write has landed.
waits_for_a_write() {
    local writer command
    dmsetup suspend --nolockfs held
    io write "/dev/ng${disk#/dev/nvme}" "$1" &>/dev/null &
    writer=$!
    eventually 20 says '"in_flight": ?[1-9]' statistics
    "${@:3}" &
    command=$!
    eventually 20 logged "$2"
    ctl reload --dry-run >/dev/null # which waits its turn behind the change
    nap 0.3
    not has_ended "$command" || fail "${*:3} did not wait for the write"

    dmsetup resume held
    wait "$command"
    dd if="$backing" bs=4096 skip="$1" count=1 iflag=direct status=none | cmp - "$scratch/data"
    wait "$writer" || true
}
