# shellcheck shell=bash disable=SC2034,SC2154
# Disks that work, but slowly.
suite disk-faults

scenario zero-slow-disk 90 zero_slow_disk
tier soak zero-slow-disk

# The host fills its queue with Write Zeroes of the size that we recommend. Zeroing all of this disk takes
# twice the host's timeout, so it works only if one queue's worth is a small part of it.
zero_slow_disk() {
    local id
    modprobe null_blk nr_devices=1 gb=1 mbps=50
    defer eventually 10 rmmod null_blk
    configure "$(ns 1 block /dev/nullb0)"
    start_daemon
    io_timeout 10
    connect --nr-io-queues 1 --queue-size 64
    id=$(controller_id)

    blkdiscard --zeroout "$disk"
    equals "$(controller_id)" "$id" "the controller's id"
}
