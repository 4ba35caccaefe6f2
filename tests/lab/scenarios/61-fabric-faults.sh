# shellcheck shell=bash disable=SC2034,SC2154
# Hosts and networks that come and go.
suite fabric-faults

# serve_a_file [NVME_CONNECT_OPTION...]
serve_a_file() {
    configure "$(ns 1 file "$scratch/a.img" '"size": "8MiB"')"
    start_daemon
    connect --queue-size 16 "$@"
}

serve_a_load() {
    serve_a_file
    start_load "$disk" --rate_iops=200
}

serve_an_impatient_host() {
    io_timeout 2
    serve_a_file "$@"
    allow_link_faults
    start_load "$disk" --rate_iops=200
}

# Where packets are lost or the far end goes, the connection manager rejects a request that has timed out (4),
# that it no longer knows (6), that is a stale copy (10), or that is for an address it lacks (12).
allow_link_faults() {
    allow_timeouts
    allow_kernel "nvme $controller: Connect rejected: status (4|6|10|12) \("
}

# Serves a load across two devices, for a host that soon notices when the target is gone.
serve_across_a_link() {
    two_devices
    serve_an_impatient_host --keep-alive-tmo 3
    take_baseline
}

# As measure_daemon, and sets cm_ids and heap_kib. Buffers, which grow and shrink with the load, are
# not part of the heap: they are the mappings that core files leave out.
measure_closely() {
    measure_daemon
    # The kernel's own have no pid.
    cm_ids=$(rdma resource show cm_id | grep -c ' pid ') || true
    heap_kib=$(awk '/^Anonymous:/ { kib = $2 } /^VmFlags:/ && !/ dd/ { sum += kib } END { print sum }' \
        "/proc/$daemon/smaps")
}

take_baseline() {
    eventually 30 holds_connections "$(<"/sys/class/nvme/$controller/queue_count")"
    measure_closely
    declare -gA baseline=([connections]=$connections [cm_ids]=$cm_ids [descriptors]=$descriptors
        [heap_kib]=$heap_kib [resident_kib]=$resident_kib)
}

back_to_baseline() {
    holds_connections "${baseline[connections]}" && measure_closely &&
        ((cm_ids <= baseline[cm_ids] && descriptors <= baseline[descriptors])) &&
        ((resident_kib <= baseline[resident_kib] + 8192))
}

nothing_leaked() {
    eventually 90 back_to_baseline
    holds "$heap_kib <= ${baseline[heap_kib]} + 1024" "the heap's KiB"
    note "$connections connections and $descriptors descriptors; heap KiB ${baseline[heap_kib]}, then $heap_kib;" \
        "resident KiB ${baseline[resident_kib]}, then $resident_kib"
}

scenario churn 90/3600 churn
churn() {
    local rounds_wanted began id
    rounds_wanted=$(count 8 500)
    serve_a_load
    use_all_paths
    id=$(controller_id)
    # Only the host takes these controllers down, so none may lose its connection.
    allow_cancelled_commands "$any_controller"
    take_baseline
    churn_side_by_side 4
    eventually 30 back_to_baseline
    take_baseline

    now began
    churn_side_by_side "$rounds_wanted"
    elapsed "$began" began
    note "$rounds_wanted rounds, $((began / rounds_wanted)) ms each"
    end_step
    makes_progress "$disk"
    nothing_leaked
    stop_load
    equals "$(controller_id)" "$id" "the id of the controller that stayed"
}

# churn_side_by_side ROUNDS: four at a time, so that their steps cross.
churn_side_by_side() {
    local first round pid pids=()
    for first in 0 1 2 3; do
        for ((round = first; round < $1; round += 4)); do connect_reset_disconnect; done &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid"; done
}

# It asks the kernel as nvme-cli would, which is slow to start. The load is on the path when it is cut.
connect_reset_disconnect() {
    local fabrics reply path options=transport=$transport,traddr=$address,trsvcid=4420,nqn=$nqn
    options+=,hostnqn=$host1,hostid=$(</etc/nvme/hostid),keep_alive_tmo=30,queue_size=16,duplicate_connect
    exec {fabrics}<>/dev/nvme-fabrics
    printf %s "$options" >&"$fabrics"
    IFS='=,' read -r -u "$fabrics" _ reply _
    exec {fabrics}>&-
    path=/sys/class/nvme/nvme$reply
    await_writes "$path"
    echo 1 >"$path/reset_controller"
    await_writes "$path"
    echo 1 >"$path/delete_controller"
}

# await_writes CONTROLLER_FOLDER...: the load writes through each of them.
await_writes() {
    local path writes
    local -A before
    for path; do
        count_writes "$path"
        before[$path]=$writes
    done
    for path; do eventually 60 has_more_writes "$path" "${before[$path]}"; done
}

# Sets $writes, without the subshell of completed_writes.
count_writes() {
    local files=("$1"/nvme*n1/stat)
    { read -r _ _ _ _ writes _ <"${files[0]}"; } 2>/dev/null || writes=0
}

has_more_writes() {
    count_writes "$1"
    ((writes > $2))
}

scenario blackouts 150/1800 blackouts
blackouts() {
    local round
    serve_across_a_link
    start_ledger "$disk"
    for ((round = $(count 1 20); round > 0; round--)); do
        expect_reconnects
        drop_packets 1
        eventually 30 not is_live
        pass_packets
        eventually 60 is_live
        makes_progress "$disk"
        end_step
        allow_link_faults
    done
    stop_ledger
    nothing_leaked
    stop_load
}

scenario packet-loss 180/600 packet_loss
packet_loss() {
    serve_across_a_link
    start_ledger "$disk"
    # Soft-RoCE warns, and gives up the queue pair, when the first packet of a READ's answer is lost.
    allow_kernel 'WARNING: .* rxe_completer\+'
    # It also refuses a request that is sent again once its memory is gone.
    allow_failed_work_requests '9|10'
    # The host's last step of reconnecting can be cut short too, which it reports without a status.
    allow_kernel "nvme $controller: Failed to configure AEN"
    drop_packets 100
    nap "$(pick 2 60)"
    eventually 30 says 'dropped [1-9]' tc -statistics actions list action gact
    pass_packets
    makes_progress "$disk" 90
    stop_ledger
    nothing_leaked
    stop_load
}

scenario vanished-host 90 vanished_host
vanished_host() {
    serve_across_a_link
    expect_reconnects
    drop_packets 1
    [[ $transport == tcp ]] || baseline[cm_ids]=$((baseline[cm_ids] - baseline[connections]))
    baseline[connections]=0
    # Well before the minute after which a queue without a controller would be closed anyway.
    eventually 20 back_to_baseline
    json_holds "$(ctl connections --json)" \
        '.controllers == [] and .connections == [] and any(.recently_ended[]; .reason == "keep_alive_expired")'
    lacks "$(statistics)" '"in_flight": *[1-9]'
    pass_packets
    makes_progress "$disk" 60
    stop_load
}

scenario device-removal 120/900 device_removal
device_removal() {
    local round
    serve_across_a_link
    for ((round = $(count 1 10); round > 0; round--)); do
        expect_reconnects
        # The daemon has no resources on a device that is going.
        allow_kernel "nvme $controller: Connect rejected: status 28 .* nvme status 6 "
        delete_device rxe_target
        eventually 10 status_has state waiting
        rdma link add rxe_target type rxe netdev target0
        eventually 20 daemon_listens
        makes_progress "$disk" 60
        end_step
        allow_link_faults
    done
    nothing_leaked
    stop_load
}

# The command cannot be interrupted while a process has the device open.
delete_device() {
    rdma link delete "$1" &
    eventually 15 has_ended $!
    wait $!
}

# Without a connection, no event may come; and librdmacm never notices that its last device has gone.
scenario last-device-removal 60 last_device_removal
last_device_removal() {
    defer eval '[[ -e /sys/class/infiniband/rxe0 ]] || rdma link add rxe0 type rxe netdev lab0'
    configure "$(ns 1 null 1MiB)"
    start_daemon
    replace_only_device
    listeners='{"address": "0.0.0.0"}' configure "$(ns 1 null 1MiB)"
    ctl reload
    replace_only_device
}

replace_only_device() {
    delete_device rxe0
    rdma link add rxe0 type rxe netdev lab0
    eventually 20 daemon_listens
    matches "$(discover)" "$nqn"
}

scenario address-removal 120 address_removal
address_removal() {
    serve_across_a_link
    expect_reconnects
    ip address delete "$address/24" dev target0
    eventually 10 status_has state waiting
    eventually 30 not is_live
    ip address add "$address/24" dev target0
    makes_progress "$disk" 60
    stop_load
}

scenario vlan 60 vlan_listener
vlan_listener() {
    address=203.0.113.1
    load_modules 8021q
    ip link add link lab0 name lab0.10 up type vlan id 10
    defer ip link delete lab0.10
    ip address add "$address/24" dev lab0.10
    serve_a_load
    makes_progress "$disk"
    stop_load
}

# With fail_over_mac the bond's own address changes, which is what raises ADDR_CHANGE.
scenario bond-failover 90 bond_failover
bond_failover() {
    local listener id
    address=203.0.113.1
    load_modules bonding
    ip -batch - <<IP
link add bond1 type bond mode active-backup fail_over_mac active
link add leg0 master bond1 type dummy
link add leg1 master bond1 type dummy
address add $address/24 dev bond1
link set bond1 up
IP
    defer eval 'ip link delete bond1; ip link delete leg0; ip link delete leg1'
    new_rxe rxe_bond bond1
    serve_an_impatient_host --keep-alive-tmo 5
    listener=$(listener_id) id=$(controller_id)
    expect_reconnects
    echo leg1 >/sys/class/net/bond1/bonding/active_slave
    eventually 20 logged 'listener .*address moved to another device'
    eventually 20 listens_anew "$listener"
    eventually 30 has_reconnected "$id"
    makes_progress "$disk" 60
    stop_load
}

listener_id() {
    rdma resource show cm_id state LISTEN
}

listens_anew() {
    daemon_listens && [[ $(listener_id) != "$1" ]]
}
