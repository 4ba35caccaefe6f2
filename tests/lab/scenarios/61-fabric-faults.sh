# shellcheck shell=bash disable=SC2034,SC2154
# Hosts and networks that come and go.
suite fabric-faults

# serve_a_load [NVME_CONNECT_OPTION...]
serve_a_load() {
    configure "$(ns 1 file "$scratch/a.img" '"size": "8MiB"')"
    start_daemon
    connect "$@"
    start_load "$disk"
}

# Remembers what the daemon holds, for nothing_leaked.
take_baseline() {
    measure_daemon
    baseline=("$queue_pairs" "$descriptors" "$resident_kib")
}

nothing_leaked() {
    eventually 90 holds_queue_pairs "${baseline[0]}"
    equals "$descriptors" "${baseline[1]}" "the number of descriptors"
    holds "$resident_kib <= ${baseline[2]} + 4096" "resident KiB"
    note "$queue_pairs queue pairs and $descriptors descriptors as before; resident KiB ${baseline[2]}, then $resident_kib"
}

scenario churn 90/3600 churn
churn() {
    local round listeners=$two_listeners
    serve_a_load
    use_all_paths
    take_baseline
    expect_kernel 'no usable path - requeuing' 'callbacks suppressed'
    for ((round = $(count 3 500); round > 0; round--)); do
        attach -a 192.0.2.2
        nvme reset "/dev/$controller"
        disconnect
    done
    makes_progress "$disk"
    nothing_leaked
    stop_load
}

scenario blackouts 150/1800 blackouts
blackouts() {
    local round id
    two_devices
    io_timeout 2
    expect_reconnects
    serve_a_load --keep-alive-tmo 5
    take_baseline
    for ((round = $(count 1 20); round > 0; round--)); do
        id=$(controller_id)
        drop_packets 1
        eventually 30 not is_live
        pass_packets
        eventually 60 has_reconnected "$id"
        makes_progress "$disk"
    done
    nothing_leaked
    stop_load
}

scenario packet-loss 180/600 packet_loss
packet_loss() {
    two_devices
    io_timeout 2
    expect_reconnects
    serve_a_load --keep-alive-tmo 5
    take_baseline
    drop_packets 100
    nap "$(pick 2 60)"
    pass_packets
    makes_progress "$disk" 90
    nothing_leaked
    stop_load
}

scenario vanished-host 90 vanished_host
vanished_host() {
    two_devices
    expect_reconnects
    expect_io_errors
    io_timeout 2
    serve_a_load --keep-alive-tmo 3 --reconnect-delay 600
    take_baseline
    drop_packets 1
    eventually 30 holds_queue_pairs 0
    holds "$descriptors <= ${baseline[1]}" "the number of descriptors"
    json_holds "$(ctl connections --json)" \
        '.controllers == [] and .connections == [] and any(.recently_ended[]; .reason | test("keep_alive"))'
    pass_packets
}

scenario device-removal 120/900 device_removal
device_removal() {
    local round
    two_devices
    io_timeout 2
    expect_reconnects
    serve_a_load --keep-alive-tmo 5
    for ((round = $(count 1 10); round > 0; round--)); do
        rdma link delete rxe_target
        eventually 10 status_has state waiting
        rdma link add rxe_target type rxe netdev target0
        eventually 20 daemon_listens
        makes_progress "$disk" 60
    done
    stop_load
}

scenario address-removal 120 address_removal
address_removal() {
    two_devices
    io_timeout 2
    expect_reconnects
    serve_a_load --keep-alive-tmo 5
    ip address delete "$address/24" dev target0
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
    local listener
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
    io_timeout 2
    expect_reconnects
    serve_a_load --keep-alive-tmo 5
    listener=$(listener_id)
    echo leg1 >/sys/class/net/bond1/bonding/active_slave
    eventually 20 listens_anew "$listener"
    makes_progress "$disk" 60
    stop_load
}

listener_id() {
    rdma resource show cm_id state LISTEN
}

listens_anew() {
    daemon_listens && [[ $(listener_id) != "$1" ]]
}
