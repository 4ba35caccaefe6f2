# shellcheck shell=bash disable=SC2034,SC2154
# Two gateways in the guest, in front of a Ceph cluster that runs natively on the machine's loopback.
suite ceph --qemu -nic --qemu user,model=virtio-net-pci,ipv6=off

prepare_ceph() {
    [[ -e $bin/../lib/nvmeofd/rbd.so ]] || die "the suite ceph needs the plug-in; install librbd-dev and build again"
    trap '"$root/scripts/ceph" stop "$out/ceph"; rm -rf "$out/ceph"' EXIT
    unset CEPH_ARGS CEPH_KEYRING # they could lead to another cluster
    rm -rf "$out/ceph"
    "$root/scripts/ceph" start "$out/ceph"
    rbd --conf "$out/ceph/ceph.conf" create rbd/shared --size 16M
}

# The guest gets a route to the cluster's address, and to nothing else.
setup_ceph() {
    load_modules virtio_net
    ip -batch - <<'IP'
link set eth0 up
address add 10.0.2.15/24 dev eth0
route add 127.0.0.7 via 10.0.2.2 table local
IP
    echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet
}

# spawn_gateway ID: as ${gateway[ID]}; the first on $address, the second on 192.0.2.2.
spawn_gateway() {
    local image="\"pool\": \"rbd\", \"image\": \"shared\", \"user\": \"gateway\""
    listeners="{\"address\": \"$address\", \"gateway\": 1}, {\"address\": \"192.0.2.2\", \"gateway\": 2}"
    configure "{\"nsid\": 1, \"type\": \"rbd\", $image, \"ceph_config\": \"$LAB_OUT/ceph/ceph.conf\"}" '' \
        "\"gateway\": {\"id\": $1}, \"pollers\": {\"cpus\": [$(($1 - 1))], \"spin_microseconds\": 0}"
    mv "$scratch/config.json" "$scratch/$1.json"
    "$bin/nvmeofd" --config "$scratch/$1.json" --state-dir "$scratch/$1.state" --socket "$scratch/$1.sock" \
        >>"$scratch/gateway-$1.log" 2>&1 &
    gateway[$1]=$!
    defer kill_quietly $!
    defer disconnect_all # first, or the host would wait for an answer
}

# gateway_is ID ACCESS
gateway_is() {
    says "\"access\": *\"$2" "$bin/nvmeofctl" --socket "$scratch/$1.sock" status --json
}

scenario ceph-link-down 120 ceph_link_down
ceph_link_down() {
    local gateway=()
    two_devices
    spawn_gateway 1
    eventually 60 gateway_is 1 librbd
    spawn_gateway 2
    eventually 60 gateway_is 2 standby
    ip link set host0 down # the far end of the first one's cable
    eventually 20 gateway_is 2 librbd
    matches "$(<"$scratch/gateway-1.log")" 'the link is down'
    kill -TERM "${gateway[@]}"
    wait "${gateway[@]}"
    lacks "$(<"$scratch/gateway-2.log")" blocklisted
}

scenario ceph-gateways 180 ceph_gateways
ceph_gateways() {
    local gateway=() path_a path_b began
    spawn_gateway 1
    eventually 60 gateway_is 1 librbd
    spawn_gateway 2
    eventually 60 gateway_is 2 standby
    matches "$(discover)" 'traddr: +192.0.2.1' 'traddr: +192.0.2.2'
    connect_both_paths
    eventually 10 path_is "$path_a" optimized
    eventually 10 path_is "$path_b" inaccessible
    start_load "$disk"
    start_ledger "$disk"

    expect_reconnects "$path_a"
    now began
    kill -KILL "${gateway[1]}"
    eventually 40 path_is "$path_b" optimized
    carries_writes "$path_b"
    elapsed "$began" began
    note "writes went on $began ms after the kill"

    # And a planned handover, back to the first.
    spawn_gateway 1
    eventually 60 is_live "$path_a"
    end_step
    expect_reconnects "$path_b"
    kill -TERM "${gateway[2]}"
    wait "${gateway[2]}" || fail "the second gateway exited with status $?"
    eventually 40 path_is "$path_a" optimized
    carries_writes "$path_a"
    stop_ledger
    stop_load
    matches "$(<"$scratch/gateway-2.log")" blocklisted
    lacks "$(<"$scratch/gateway-1.log")" blocklisted
}
