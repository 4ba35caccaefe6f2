# shellcheck shell=bash disable=SC2034,SC2154
# Changing, breaking and removing the installed service while a host is connected.

scenario manage-by-command 180 managed_by_command
managed_by_command() {
    local uuid
    serve_an_image
    # It keeps the subsystem, and so the host's controller, when the first disk is unexported.
    nvmeofctl export "$scratch/b.img" --size 1MiB --subsystem "$nqn"
    connect
    await_disk 2 second
    uuid=$(<"/sys/block/${disk##*/}/uuid")
    put "$disk" 1 a

    read_only_comes_and_goes
    exits 4 "$host1\" would lose" nvmeofctl set disk "$image" "hosts=$host2"
    block_is "$disk" 1 b
    host_is_denied_and_allowed

    nvmeofctl backup "$scratch/backup"
    equals "$(stat -c %a backup)" 600 "the backup's mode"
    settle_udev
    allow_requeues
    exits 0 'is not exported' nvmeofctl unexport "$image" --force
    eventually 20 not find_disk 1
    exits 0 'add namespace 1' nvmeofctl restore "$scratch/backup"
    await_disk 1
    equals "$(<"/sys/block/${disk##*/}/uuid")" "$uuid" 'after the restore, the UUID'
    block_is "$disk" 1 b
    exits 0 'Nothing changed' nvmeofctl restore "$scratch/backup"
    nvmeofctl health --strict
    settle_udev
}

read_only_comes_and_goes() {
    local flag=/sys/block/${disk##*/}/ro
    settle_udev
    allow_requeues
    exits 0 'loses write access' nvmeofctl set disk "$image" read_only=true
    eventually 20 file_is "$flag" 1
    block_is "$disk" 1 a # waits for the path, which nvme-cli does not
    refused 'Write Protected' io write "$disk" 1
    exits 0 'Nothing changed' nvmeofctl set disk "$image" read_only=true

    settle_udev
    exits 0 'gains write access' nvmeofctl set disk "$image" read_only=false
    eventually 20 file_is "$flag" 0
    put "$disk" 1 b
    settle_udev
    end_step
}

host_is_denied_and_allowed() {
    settle_udev
    expect_withdrawal "$host1"
    exits 0 'on every subsystem' nvmeofctl deny "$host1" --all
    eventually 20 not is_live
    disconnect_if_present "$controller"
    eventually 20 test ! -e "/sys/class/nvme/$controller"
    end_step

    matches "$(nvmeofctl status)" "Denied on every subsystem: $host1"
    expect_refused_host "$host1"
    refused . attach
    end_step
    exits 0 'stop denying' nvmeofctl allow "$host1" --all
    connect
    await_disk 2 second
}

scenario last-good 180 starts_from_the_last_good_one
starts_from_the_last_good_one() {
    serve_an_image
    connect
    put "$disk" 1 g
    settle_udev
    nvmeofctl health --strict

    echo '{"listners": []}' >/etc/nvmeofd/config.json
    exits 0 'the next start will refuse.*listners' nvmeofctl health
    exits 1 'the next start will refuse.*listners' nvmeofctl health --strict

    expect_reconnects
    refused failed systemctl restart nvmeofd
    equals "$(unit_property ExecMainStatus)" 78 "the daemon's exit status"
    eventually 10 says 'NVMEOFD_OPTIONS=--last-good' journal --priority err

    defer systemctl unset-environment NVMEOFD_OPTIONS
    systemctl set-environment NVMEOFD_OPTIONS=--last-good
    systemctl start nvmeofd
    block_is "$disk" 1 g # waits for the host to reconnect
    end_step
    exits 1 'runs on the last good configuration' nvmeofctl health

    # Without the variable, an upgrade's restart would meet the broken file.
    systemctl unset-environment NVMEOFD_OPTIONS
    refused 'listners.*the old one goes on serving' /run/dpkg/info/nvmeofd.postinst configure 0.1.0

    reload_service
    nvmeofctl health --strict
    block_is "$disk" 1 g
}

reinstall_if_removed() {
    [[ -e /usr/sbin/nvmeofd ]] || run_dpkg --install "$LAB_OUT"/packages/nvmeofd_*-1_*.deb
}

scenario removal-names-hosts 180 removal_names_hosts
removal_names_hosts() {
    serve_an_image
    connect
    put "$disk" 1 r
    settle_udev

    defer reinstall_if_removed
    expect_reconnects
    exits 0 "cuts off these hosts:.*$host1" run_dpkg --remove nvmeofd
    equals "$(unit_property ActiveState)" inactive
    [[ ! -e /usr/sbin/nvmeofd ]] || fail "the daemon is still installed"

    # The configuration and the state have stayed, so the host finds its disk again.
    reinstall_if_removed
    eventually 30 is_healthy
    block_is "$disk" 1 r
    end_step
}
