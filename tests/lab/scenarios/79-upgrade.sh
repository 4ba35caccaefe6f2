# shellcheck shell=bash disable=SC2034,SC2154
# Restarting, upgrading and purging. This comes last in the suite, as it replaces the package.

# timed_load DEVICE: a load that logs how long its slowest commands took.
timed_load() {
    start_load "$1" --rate_iops=200 --write_lat_log="$scratch/pause" --log_avg_msec=500 --log_max_value=1
}

# note_pause WHAT: ends timed_load.
note_pause() {
    makes_progress "$disk"
    nap 0.6 # for the log's last period
    stop_load
    note "$1: the host's I/O paused for $(awk -F, '$2 > most { most = $2 } END { printf "%.1f", most / 1e9 }' \
        "$scratch"/pause_clat.*) s"
    rm "$scratch"/pause_*
}

scenario restart 90/600 restart_keeps_a_ram_disk
restart_keeps_a_ram_disk() {
    local round uuid
    configure "$(ns 1 ram 16MiB)"
    start_service
    connect
    uuid=$(<"/sys/block/${disk##*/}/uuid")
    put "$disk" 1000 r
    for ((round = $(count 1 10); round > 0; round--)); do
        timed_load "$disk"
        expect_restart
        systemctl restart nvmeofd
        note_pause 'systemctl restart'
        end_step
    done
    block_is "$disk" 1000 r
    matches "$(nvmeofctl status --json)" "$uuid"

    # A stop ends the contents, and with them the identity.
    settle_udev
    disconnect
    systemctl stop nvmeofd && systemctl start nvmeofd
    connect
    has_new_identity 1 "$uuid"
    block_is "$disk" 1000 0
}

# What a controller has agreed on, and has outstanding, is as before. Any line from the kernel fails the scenario.
scenario restart-unnoticed 90 over tcp restart_goes_unnoticed
restart_goes_unnoticed() {
    local key id hosts
    key=$(new_key 1)
    hosts="\"hosts\": [{\"nqn\": \"$host1\", \"dhchap_key\": \"$key\"}]"
    configure "$(ns 1 file /srv/a.img '"size": "8MiB"')" "$hosts" "$two_pollers"
    defer rm -f /srv/a.img
    start_service
    connect --dhchap-secret "$key" --keep-alive-tmo 10
    id=$(controller_id)
    nvme resv-register "$disk" --nrkey 0xa1
    nvme resv-acquire "$disk" --crkey 0xa1 --rtype 1
    start_ledger "$disk"
    start_load "$disk" --bsrange=4k-256k --iodepth=16
    systemctl restart nvmeofd
    makes_progress "$disk"
    stop_load
    stop_ledger
    matches "$(nvme resv-report "$disk" --eds)" 'rtype +: 1' 'rkey +: a1'

    # The host learns of this through the event request that the first process got.
    configure "$(ns 1 file /srv/a.img '"size": "8MiB"'), $(ns 2 ram 4MiB)" "$hosts" "$two_pollers"
    reload_service
    await_disk 2
    equals "$(controller_id)" "$id" "the controller's id"
    authenticated 1 && not authenticated 2
    eventually 10 says '^1$' unit_property NFileDescriptorStore # the RAM disk

    # A stop closes what nobody will take over.
    settle_udev
    expect_reconnects
    systemctl stop nvmeofd
    eventually 10 not is_live
}

scenario restart-with-a-slow-write 90 restart_lets_commands_finish
restart_lets_commands_finish() {
    local writer
    new_loop backing 4M
    new_mapping slow "0 8192 delay $backing 0 0 $backing 0 3000 $backing 0 0" # reads, writes, flushes
    configure "$(ns 1 block /dev/mapper/slow)"
    start_service
    connect
    # Linux never repeats a command from nvme-cli, so it succeeds only if the old daemon answers it.
    io write "$disk" 0 &
    writer=$!
    eventually 10 says 'delay 0 1 ' dmsetup status slow
    expect_reconnects # on TCP too, as the write outlasts the hand-over's two seconds
    systemctl restart nvmeofd
    wait "$writer"
    cmp -n 4096 "$scratch/data" "$disk"
}

scenario upgrade-and-purge 180 upgrade_checks_first
upgrade_checks_first() {
    local pid uuid state exported
    configure "$(ns 1 ram 16MiB)"
    start_service
    exported=$(identity_exported "$scratch/a.img" --size 1MiB)
    connect
    pid=$(unit_property MainPID) uuid=$(<"/sys/block/${disk##*/}/uuid")
    put "$disk" 1000 u

    echo '{"subsystmes": []}' >/etc/nvmeofd/config.d/mistake.json
    refused 'subsystmes.*the old one goes on serving' run_dpkg --install "$LAB_OUT/packages/upgrade.deb"
    rm /etc/nvmeofd/config.d/mistake.json
    cp -a /var/lib/nvmeofd "$scratch/state"
    find /var/lib/nvmeofd -type f -size +0 -exec truncate -s 10 {} +
    refused '/var/lib/nvmeofd.*the old one goes on serving' run_dpkg --configure nvmeofd
    cp -a "$scratch/state/." /var/lib/nvmeofd
    equals "$(unit_property MainPID)" "$pid" 'after two refusals, the process'

    timed_load "$disk"
    expect_restart
    run_dpkg --configure nvmeofd
    note_pause 'package upgrade'
    end_step
    has_ended "$pid"
    block_is "$disk" 1000 u
    matches "$(nvmeofctl status --json)" "$uuid"

    settle_udev
    disconnect
    state=$(ls -R -I last-good.json /var/lib/nvmeofd)
    run_dpkg --purge nvmeofd
    equals "$(unit_property ActiveState)" inactive
    [[ ! -e /etc/nvmeofd && ! -e /usr/sbin/nvmeofd && ! -L /etc/systemd/system/multi-user.target.wants/nvmeofd.service ]]
    equals "$(ls -R /var/lib/nvmeofd)" "$state" 'the state'
    [[ -s $scratch/a.img ]]

    # The drop-in has gone, but the state still knows the disk.
    run_dpkg --install "$LAB_OUT/packages/upgrade.deb"
    matches "$(nvmeofctl status)" 'Nothing is exported'
    equals "$(identity_exported "$scratch/a.img")" "$exported" 'after a purge, the identity'
}

# identity_exported ARGUMENT...: exports, and prints what a host knows the disk by.
identity_exported() {
    nvmeofctl export "$@" --json | jq -ec '[.subsystem, .nsid, .uuid, .block_size]'
}
