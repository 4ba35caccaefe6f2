# shellcheck shell=bash disable=SC2034,SC2154
# That the unit's sandbox lets the daemon close a disk unseen by udev.

scenario service-udev 120 service_leaves_partitions_unread
service_leaves_partitions_unread() {
    local partition
    new_loop guest_disk 8M --partscan
    defer settle_udev
    partition=/sys/class/block/${guest_disk##*/}p1
    systemctl start systemd-udevd
    udevadm trigger --settle "/sys/block/${guest_disk##*/}"
    configure "$(ns 1 block "$guest_disk")"
    start_service
    eventually 30 is_healthy
    sfdisk --quiet guest_disk.img <<<'size=4M'
    systemctl stop nvmeofd
    settle_udev
    [[ ! -e $partition ]] || fail "udev has had the host's partitions read"
    lacks "$(journal)" 'private device node'

    # Any other program's close does it, so udev was watching.
    : <>"$guest_disk"
    eventually 30 test -e "$partition"
}
