# shellcheck shell=bash disable=SC2034,SC2154
# The order in which the service stops among other units.

# stand_in NAME UNIT_LINE...: a unit that, when it stops, notes how far nvmeofd has come.
stand_in() {
    printf '%s\n' '[Unit]' "${@:2}" '[Service]' Type=oneshot RemainAfterExit=yes ExecStart=/bin/true \
        "ExecStop=/bin/sh -c 'systemctl is-active nvmeofd >$scratch/$1.saw; true'" >"/run/systemd/system/$1.service"
    defer rm "/run/systemd/system/$1.service"
}

scenario shutdown-order 90 stops_before_its_disks_go
stops_before_its_disks_go() {
    local name names=(network-disks blk-availability)
    # Ordered as open-iscsi, rbdmap and network mounts are; and in place of the unit that deactivates LVM and md.
    stand_in network-disks 'Wants=remote-fs-pre.target remote-fs.target' Before=remote-fs-pre.target
    stand_in blk-availability DefaultDependencies=no
    # Like shutdown.target, it stops them all in one transaction.
    stand_in lab-shutdown 'Conflicts=nvmeofd.service remote-fs.target remote-fs-pre.target' \
        "Conflicts=${names[*]/%/.service}" "After=${names[*]/%/.service}"
    override_unit 'ExecStop=/bin/sleep 1' # as for a slow disk
    start_service
    systemctl start "${names[@]}"
    defer systemctl stop lab-shutdown "${names[@]}"

    systemctl start lab-shutdown
    for name in "${names[@]}"; do equals "$(<"$name.saw")" inactive "when $name stopped, nvmeofd's state"; done
}
