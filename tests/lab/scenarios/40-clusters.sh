# shellcheck shell=bash disable=SC2034,SC2154
# Several paths and several hosts.
suite clusters

# Sets $path_a and $path_b, two controllers for $disk.
connect_both_paths() {
    connect
    path_a=$controller
    attach -a 192.0.2.2
    path_b=$controller
    eventually 10 path_is "$path_b" '?*'
}

# carries_writes CONTROLLER
carries_writes() {
    local paths=("/sys/class/nvme/$1"/nvme*n1)
    makes_progress "${paths[0]}"
}

# configure_ana STATE_ON_A STATE_ON_B: without a state, there is no listener a.
configure_ana() {
    local listeners="{\"name\": \"b\", \"address\": \"192.0.2.2\", \"ana\": {\"2\": \"$2\"}}"
    [[ -z $1 ]] || listeners+=", {\"name\": \"a\", \"address\": \"192.0.2.1\", \"ana\": {\"2\": \"$1\"}}"
    configure "$(ns 1 file "$scratch/a.img" '"size": "8MiB", "ana_group": 2')" \
        '"allow_any_host": true, "controller_ids": {"min": 100, "max": 199}'
}

flip_ana() {
    configure_ana "$1" "$2"
    ctl reload
    eventually 10 path_is "$path_a" "$1"
    eventually 10 path_is "$path_b" "$2"
}

scenario ana-multipath 90/900 ana_multipath
ana_multipath() {
    local round
    configure_ana optimized non-optimized
    start_daemon
    connect_both_paths
    holds "$(controller_id) / 100 == 1" "the controller id's range"
    start_load "$disk"
    start_ledger "$disk"
    for ((round = $(count 1 25); round > 0; round--)); do
        # Even with a path left: from the second round on, the host may learn of the lost one first.
        allow_requeues
        flip_ana inaccessible non-optimized
        carries_writes "$path_b"
        flip_ana inaccessible inaccessible
        flip_ana optimized persistent-loss
        carries_writes "$path_a"
    done
    end_step

    flip_ana optimized non-optimized
    matches "$(ctl status)" 'ANA group 2: non.optimized'
    drain_moves_io

    allow_cancelled_commands "$path_a"
    disconnect "$path_a"
    carries_writes "$path_b"
    end_step
    attach
    path_a=$controller
    eventually 10 path_is "$path_a" optimized
    expect_reconnects "$path_a"
    configure_ana '' non-optimized
    ctl reload --force
    eventually 10 not is_live "$path_a"
    carries_writes "$path_b"
    stop_ledger
    stop_load
}

drain_moves_io() {
    ctl drain a
    eventually 10 path_is "$path_a" inaccessible
    carries_writes "$path_b"
    refused "$host1" ctl drain b
    ctl undrain a
    eventually 10 path_is "$path_a" optimized
    carries_writes "$path_a"
}

scenario referrals 60 referrals_are_followed
referrals_are_followed() {
    new_loop backing 4M
    address=192.0.2.2 start_nvmet "$backing" 4430
    configure_subsystems '' "\"referrals\": [{$listener_keys\"address\": \"192.0.2.2\", \"port\": 4430}]"
    start_daemon
    matches "$(discover)" 'subtype: +discovery subsystem referral' 'trsvcid: +4430'
    matches "$(ctl status)" "Referral to $(endpoint 192.0.2.2:4430)"
    matches "$(ctl probe "$(endpoint)")" "$nqn"
    defer disconnect_all
    nvme_fabrics connect-all --keep-alive-tmo 30
    await_disk 1
}

scenario persistent-discovery 60 persistent_discovery
persistent_discovery() {
    local id
    configure "$(ns 1 null 1MiB)"
    start_daemon
    nqn=nqn.2014-08.org.nvmexpress.discovery attach
    id=$(controller_id)
    watch_events
    configure_subsystems "$(subsystem "$nqn" "$(ns 1 null 1MiB)"), $(subsystem "$nqn-2" '')"
    ctl reload
    eventually 10 has_event 0x70f002
    matches "$(discover --device "$controller")" "$nqn-2"
    equals "$(controller_id)" "$id" "the discovery controller's id"
}

# Sets $first and $second: the same namespace as two hosts see it. Linux would take them for two
# paths to one disk, so they are addressed through their controllers.
connect_two_hosts() {
    connect
    first=/dev/$controller
    attach -a 192.0.2.2 "${as_host2[@]}"
    second=/dev/$controller
    eventually 10 path_is "$controller" optimized
    allow_controller_io
}

allow_controller_io() {
    allow_kernel "nvme (${first##*/}|${second##*/}): using deprecated NVME_IOCTL_IO_CMD"
}

# as CONTROLLER read|write|resv-... [OPTION...]
as() {
    case $2 in
    read | write) io "$2" "$1" 0 -n 1 ;;
    *) nvme "$2" "$1" -n 1 "${@:3}" ;;
    esac
}

scenario reservations 90 reservations_survive_a_kill
reservations_survive_a_kill() {
    local ids
    listeners=$two_listeners configure "$(ns 1 file "$scratch/a.img" '"size": "1MiB"')" '' "$two_pollers"
    start_daemon
    connect_two_hosts
    as "$first" resv-register --nrkey 0xa1 --cptpl 3
    as "$first" resv-acquire --crkey 0xa1 --rtype 1 # write exclusive
    as "$first" write
    as "$second" read
    refused 'Reservation Conflict' as "$second" write

    expect_reconnects "${first##*/}" "${second##*/}"
    ids=("$(controller_id "${first##*/}")" "$(controller_id "${second##*/}")")
    kill_daemon
    start_daemon
    eventually 30 has_reconnected "${ids[0]}" "${first##*/}"
    await_reconnect "${ids[1]}" "${second##*/}"
    allow_controller_io
    refused 'Reservation Conflict' as "$second" write
    matches "$(as "$second" resv-report --eds)" 'rtype +: 1' 'regctl +: 1' 'ptpls +: 1' 'rkey +: a1'
    matches "$(as "$second" resv-report)" 'rtype +: 1' 'regctl +: 1' 'rkey +: a1'
    matches "$(ctl status)" "reserved \(write_exclusive\) by $host1"

    watch_events
    as "$second" resv-register --nrkey 0xb2
    as "$second" resv-acquire --crkey 0xb2 --prkey 0xa1 --rtype 2 --racqa 2 # preempt and abort
    refused 'Reservation Conflict' as "$first" read
    as "$second" write
    eventually 10 has_event 0x800006
    # Type 1 is Registration Preempted; nvme-cli 2.3 has the names wrong.
    matches "$(nvme resv-notif-log "$first")" 'Log Page Type[[:space:]]+: 1 ' 'Log Page Count[[:space:]]+: 1'
    as "$second" resv-release --crkey 0xb2 --rtype 2
    as "$first" write
    as "$second" resv-release --crkey 0xb2 --rrela 1 # clear
    matches "$(as "$first" resv-report --eds)" 'regctl +: 0'
    reservation_types
}

# What the second host may do under each type: read and write unregistered, then registered.
reservation_types() {
    local type allowed=('' 'read' '' 'read' '' 'read' '') allowed_registered
    allowed_registered=('' 'read' '' 'read write' 'read write' 'read write' 'read write')
    for type in {1..6}; do
        as "$first" resv-register --nrkey 1
        as "$first" resv-acquire --crkey 1 --rtype "$type"
        second_may_only "${allowed[type]}"
        as "$second" resv-register --nrkey 2
        second_may_only "${allowed_registered[type]}"
        as "$first" resv-release --crkey 1 --rrela 1
    done
}

second_may_only() {
    local command
    for command in read write; do
        if [[ $1 == *$command* ]]; then
            as "$second" "$command"
        else
            refused 'Reservation Conflict' as "$second" "$command"
        fi
    done
}

# configure_masks KEYS: of the second host's entry for namespace 1.
configure_masks() {
    listeners=$two_listeners configure \
        "$(ns 1 ram 1MiB "\"hosts\": [{\"nqn\": \"$host1\"}, {\"nqn\": \"$host2\", $1}]"),
         $(ns 2 ram 1MiB "\"hosts\": [{\"nqn\": \"$host1\"}]")"
}

scenario masking 60 masking
masking() {
    configure_masks '"read_only": true'
    start_daemon
    connect_two_hosts
    matches "$(nvme list-ns "$first")" ':0x1' ':0x2'
    lacks "$(nvme list-ns "$second")" ':0x2'
    matches "$(nvme id-ns "$second" -n 2)" 'nsze +: 0'$'\n'
    as "$second" read
    refused 'Write Protected' as "$second" write
    matches "$(ctl status)" "visible to $host1, $host2 \(read-only\)"

    configure_masks '"read_only": false'
    ctl reload
    as "$second" write
}

scenario qos 120/300 qos_limits
qos_limits() {
    local limited narrow
    configure "$(ns 1 null 8MiB), $(ns 2 null 64MiB '"qos": {"iops": 100}'),
               $(ns 3 null 256MiB '"qos": {"bandwidth": "1600KiB"}')" '' "$two_pollers"
    start_daemon
    connect
    await_disk 2 limited
    await_disk 3 narrow
    matches "$(ctl status)" 'at most 100 IOPS' 'at most 1.* MiB/s'
    fio --direct=1 --ioengine=libaio --thread --clocksource=clock_gettime --rw=write --iodepth=4 --minimal \
        --numjobs=2 --cpus_allowed=0,1 --cpus_allowed_policy=split --time_based --runtime=1d \
        --name=iops --filename="$limited" --bs=4k --name=bandwidth --filename="$narrow" --bs=16k >fio.log &
    load=$!
    makes_progress "$narrow"
    both_get_100_iops "$limited" "$narrow"
    stop_load
    waiting_command_is_aborted "$narrow"
}

# Within 5%, over one span. A busy machine loses the load time that it never gets back, so a span with too
# few is made longer, but no part of it is dropped. The simulation checks the rates exactly.
both_get_100_iops() {
    local began span first second first_before second_before
    now began
    get_completed_writes "$1" first_before
    get_completed_writes "$2" second_before
    nap "$(pick 5 30)"
    eventually 60 both_reach_95_iops "$@"
    note "limits that allow 100 IOPS gave $first and $second over $((span / 1000)) s"
}

both_reach_95_iops() {
    get_completed_writes "$1" first
    get_completed_writes "$2" second
    elapsed "$began" span
    first=$(((first - first_before) * 1000 / span)) second=$(((second - second_before) * 1000 / span))
    echo "$first and $second IOPS over $span ms"
    holds "$first <= 105 && $second <= 105" "IOPS under the limits"
    ((first >= 95 && second >= 95))
}

# The first read uses up four minutes of the namespace's bandwidth, so the second has to wait.
waiting_command_is_aborted() {
    local reader generation tag
    configure "$(ns 1 null 8MiB), $(ns 2 null 64MiB), $(ns 3 null 256MiB '"qos": {"bandwidth": "4KiB"}')" \
        '' "$two_pollers"
    ctl reload
    dd if="$1" of=/dev/null bs=1M count=1 iflag=direct status=none
    mount_at "$scratch/debug" none -t debugfs
    refused 'Abort Requested' taskset 1 nvme read "$1" --data-size 512 --data /dev/null &
    reader=$!
    eventually 10 find_busy_tag "$1"
    # Neither a neighbour nor Keep Alive waits with it.
    block_is "$disk" 0 0
    nvme admin-passthru "/dev/$controller" --opcode 0x18

    # Linux makes a command's id from its tag and a count that it does not show.
    for generation in {0..15}; do
        ! says 'result: 0x00000000' nvme admin-passthru "/dev/$controller" --opcode 8 \
            --cdw10 $(((generation << 12 | tag) << 16 | 1)) || break
    done
    eventually 10 has_ended "$reader"
    wait "$reader"
}

# find_busy_tag DEVICE: sets $tag to that of the command outstanding on its first queue.
find_busy_tag() {
    local busy=("$scratch/debug/block"/nvme*c*n"${1##*n}"/hctx0/busy)
    [[ $(<"${busy[0]}") =~ \.tag=([0-9]+) ]] && tag=${BASH_REMATCH[1]}
}
