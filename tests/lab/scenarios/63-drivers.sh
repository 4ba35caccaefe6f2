# shellcheck shell=bash disable=SC2034,SC2154
# What the driver table decides.
suite drivers

# Soft-RoCE with the settings of an unknown driver.
scenario cautious-settings 90 cautious_settings
cautious_settings() {
    configure "$(ns 1 file "$scratch/a.img" '"size": "8MiB"')"
    matches "$("$bin/nvmeofctl" doctor --config "$scratch/config.json" || true)" \
        'rxe0 has the driver rxe and rdma-core [0-9]+\.[0-9]+: shared_receive_queue on, .* relaxed_ordering on'
    sed -i 's/"rdma": {/&"shared_receive_queue": false, "shared_completion_queue": false,/
            s/"rdma": {/&"send_with_invalidate": false, "relaxed_ordering": false,/' "$scratch/config.json"
    start_daemon
    lacks "$(grep 'has the driver rxe' "$scratch/daemon.log")" ' on(,|$)'
    connect --queue-size 16
    put "$disk" 0 a
    nap 0.2 # every queue is idle by now
    block_is "$disk" 0 a
    verify "$disk" --bsrange=4k-64k
    disconnect
    stop_daemon
}

# The kernel logs a line whenever it is asked about a port whose link has no speed, as the lab's has none.
port_queries() {
    dmesg | grep -c 'lab0 speed is unknown'
}

scenario port-is-not-polled 60 port_is_not_polled
port_is_not_polled() {
    local before
    configure "$(ns 1 null 8MiB)"
    before=$(port_queries || true)
    start_daemon
    (($(port_queries) > before)) || fail "asking about the port leaves no line to count"
    before=$(port_queries)
    nap 4.5
    equals "$(port_queries)" "$before"
}

scenario port-events 60 port_events
port_events() {
    two_devices
    configure "$(ns 1 null 8MiB)"
    ip link set host0 down # the far end of the cable
    start_daemon
    eventually 10 logged 'the link is down'
    ip link set host0 up
    eventually 10 logged 'the link is up again'
    ip link set host0 down
    eventually 10 logged_twice 'the link is down'
}

logged_twice() {
    (($(grep -c "$1" "$scratch/daemon.log") == 2))
}

# With its GIDs' interfaces hidden, sysfs tells as little about a VLAN as it does on iWARP.
scenario doctor-asks-rdma-cm 60 doctor_asks_rdma_cm
doctor_asks_rdma_cm() {
    address=203.0.113.1
    load_modules 8021q
    ip link add link lab0 name lab0.10 up type vlan id 10
    defer ip link delete lab0.10
    ip address add "$address/24" dev lab0.10
    mount_at /sys/class/infiniband/rxe0/ports/1/gid_attrs/ndevs none -t tmpfs
    configure "$(ns 1 null 8MiB)"
    matches "$("$bin/nvmeofctl" doctor --config "$scratch/config.json" || true)" \
        "$address:4420 is on an active RDMA port"
}
