# shellcheck shell=bash disable=SC2154
# A guest with two NUMA nodes, of one processor each.
suite numa --qemu -smp --qemu sockets=2 \
    --qemu -object --qemu memory-backend-ram,id=m0,size=1G --qemu -numa --qemu node,memdev=m0,cpus=0 \
    --qemu -object --qemu memory-backend-ram,id=m1,size=1G --qemu -numa --qemu node,memdev=m1,cpus=1
scenario numa-node-0 60 sits_on_the_nics_node 0
scenario numa-node-1 60 sits_on_the_nics_node 1

sits_on_the_nics_node() {
    local node=$1 task near far
    # The lab's interface is no device, so sysfs is made to give it one.
    mkdir -p interface/device && echo "$node" >interface/device/numa_node
    mount --bind interface /sys/devices/virtual/net/lab0
    defer umount /sys/devices/virtual/net/lab0
    configure "$(ns 1 null 1GiB)"
    start_daemon
    connect
    dd if="$disk" of=/dev/null bs=1M count=8 iflag=direct status=none

    task=$(grep -lx poller-0 "/proc/$daemon"/task/*/comm)
    matches "$(grep Cpus_allowed_list "${task%/*}/status")" "[[:space:]]$node\$"

    # The threads that allocate and register buffers run on the other node.
    read -r near far < <(awk -v node="$node" '$2 ~ /^prefer/ {
        for (i = 3; i <= NF; i++) if (split($i, pair, "=") == 2) pages[pair[1]] += pair[2]
    } END { print pages["N" node] + 0, pages["N" 1 - node] + 0 }' "/proc/$daemon/numa_maps")
    note "pages of the poller's buffers: $near on the NIC's node, $far on the other"
    ((near >= 512 && far == 0)) || fail "the buffers are not on node $node"
}
