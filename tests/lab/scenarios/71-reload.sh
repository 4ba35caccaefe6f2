# shellcheck shell=bash disable=SC2034,SC2154
# Reloading the installed service, while a host writes to a namespace that no change concerns.

# with_namespaces [NAMESPACE...]: namespace 1 and these, for the hosts in $hosts.
with_namespaces() {
    local IFS=,
    configure "$(ns 1 ram 16MiB)${1:+,$*}" "\"hosts\": [${hosts:-{\"nqn\": \"$host1\"\}}]" "${settings:-}"
}

start_steady_load() {
    start_service
    connect
    steady=$disk first_controller=$controller
    start_load "$steady" --rate_iops=100
}

# The load has met no error, and its connection has never ended.
end_steady_load() {
    makes_progress "$steady"
    stop_load
    is_live "$first_controller"
    json_holds "$(nvmeofctl connections --json)" \
        "[.recently_ended[] | select(.host == \"$host1\" and .subsystem == \"$nqn\")] == []"
}

has_sectors() {
    file_is "/sys/block/${1##*/}/size" "$2"
}

scenario reload-refusals 90 bad_reloads_change_nothing
bad_reloads_change_nothing() {
    local before settings
    with_namespaces "$(ns 2 ram 32MiB)"
    start_steady_load
    before=$(nvmeofctl config show)

    with_namespaces "$(ns 2 ram 32MiB)" "$(ns 3 ram 16MiB)" "$(ns 4 ram 16MiB '"read_onyl": true')"
    refused failed reload_service
    matches "$(journal --priority err)" read_onyl
    exits 1 reload nvmeofctl health

    with_namespaces
    refused failed reload_service
    exits 4 "remove namespace 2.*$host1" nvmeofctl reload --dry-run
    with_namespaces "$(ns 2 ram 16MiB)" && install_config
    exits 4 "$host1" nvmeofctl reload
    with_namespaces "$(ns 2 null 32MiB)" && install_config
    exits 4 "$host1" nvmeofctl reload
    equals "$(nvmeofctl config show)" "$before" 'the configuration in force'

    settings='"pollers": {"cpus": [0, 1]}'
    with_namespaces "$(ns 2 ram 32MiB)" && install_config
    matches "$(nvmeofctl reload)" 'pollers.*restart'
    matches "$(nvmeofctl status)" 'Pending: .*pollers.*restart'
    is_healthy
    end_steady_load
}

scenario reload-under-load 120/900 things_come_and_go
things_come_and_go() {
    local round uuid key hosts listeners other=nqn.2026-12.io.example:other
    new_loop volume 16M
    truncate -s 16M "$scratch/a.img"
    with_namespaces
    start_steady_load

    for ((round = $(count 1 20); round > 0; round--)); do
        allow_requeues
        with_namespaces "$(ns 2 block "$volume")" "$(ns 3 file "$scratch/a.img")" && reload_service
        await_disk 2 grown_volume && await_disk 3 grown_file
        truncate -s +16M "$scratch/a.img" "$scratch/volume.img" && losetup --set-capacity "$volume"
        eventually 20 has_sectors "$grown_volume" "$(blockdev --getsz "$volume")"
        eventually 20 has_sectors "$grown_file" "$(blockdev --getsz "$volume")"

        # Another disk under the same NSID is another namespace to the host.
        uuid=$(<"/sys/block/${grown_file##*/}/uuid")
        settle_udev
        with_namespaces "$(ns 3 ram 16MiB)" && install_config && nvmeofctl reload --force
        eventually 20 not find_disk 2
        eventually 20 has_new_identity 3 "$uuid"
        settle_udev
        with_namespaces && install_config && nvmeofctl reload --force
        eventually 20 not find_disk 3
        end_step
    done

    # A listener, a host with a key, and a subsystem in a drop-in.
    key=$(new_key 0 "$host2")
    listeners="{\"address\": \"$address\"}, {\"address\": \"192.0.2.2\"}"
    hosts="{\"nqn\": \"$host1\"}, {\"nqn\": \"$host2\", \"dhchap_key\": \"$key\"}"
    mkdir -p /etc/nvmeofd/config.d
    echo "{\"subsystems\": [{\"nqn\": \"$other\", \"allow_any_host\": true}]}" >/etc/nvmeofd/config.d/other.json
    with_namespaces && reload_service
    matches "$(discover)" "$other" 192.0.2.2
    address=192.0.2.2 attach "${as_host2[@]}" --dhchap-secret "$key"
    matches "$(nvmeofctl connections)" "$host2 [^"$'\n'"]* yes "

    expect_withdrawal "$host2"
    hosts='' && with_namespaces && reload_service
    eventually 20 not is_live
    disconnect_if_present "$controller"
    eventually 20 test ! -e "/sys/class/nvme/$controller"
    end_step
    rm /etc/nvmeofd/config.d/other.json
    listeners='' && with_namespaces && reload_service
    lacks "$(discover)" "$other|192.0.2.2"
    end_steady_load
}

# has_new_identity NSID OLD_UUID
has_new_identity() {
    find_disk "$1" && ! file_is "/sys/block/${disk##*/}/uuid" "$2"
}

# expect_withdrawal HOST_NQN: $controller loses its connection, and is refused if it lives to try again.
expect_withdrawal() {
    expect_reconnects
    allow_kernel "nvme $controller: Connect for subsystem $nqn is not allowed, hostnqn: $1" \
        "nvme $controller: failed to connect queue: 0 ret=$((0x4184))\$"
}

# A host that is refused for good deletes its controller by itself.
disconnect_if_present() {
    { echo 1 >"/sys/class/nvme/$1/delete_controller"; } 2>/dev/null || true
}
