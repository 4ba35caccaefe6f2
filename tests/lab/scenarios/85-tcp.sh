# shellcheck shell=bash disable=SC2034,SC2154
# What only TCP has. 90-transports.sh repeats the other scenarios on it.
suite tcp

# One disk on both transports: the host finds them through port 8009, and uses TCP only while RDMA is drained.
scenario both-transports 90 over tcp both_transports
both_transports() {
    local listeners listener_keys='' path by_rdma by_tcp
    listeners="{\"name\": \"rdma\", \"address\": \"$address\"},
               {\"transport\": \"tcp\", \"address\": \"$address\", \"ana\": {\"1\": \"non-optimized\"}}"
    configure "$(ns 1 file "$scratch/a.img" '"size": "8MiB"')" '' "$two_pollers"
    start_daemon
    matches "$(nvme discover -t tcp -a "$address")" 'trtype: +rdma' 'trtype: +tcp' 'sectype: +none'
    defer disconnect_all
    # nvme-cli follows only the entries of the transport that it asks through.
    nvme connect-all -t tcp -a "$address" --keep-alive-tmo 30
    nvme connect-all -t rdma -a "$address" -s 4420 --keep-alive-tmo 30
    await_disk 1
    for path in /sys/class/nvme/*; do printf -v "by_$(<"$path/transport")" %s "${path##*/}"; done
    eventually 10 path_is "$by_rdma" optimized
    eventually 10 path_is "$by_tcp" non-optimized
    start_load "$disk" --bsrange=4k-64k
    start_ledger "$disk"
    carries_writes "$by_rdma"
    count_writes "/sys/class/nvme/$by_tcp"
    equals "$writes" 0 'the writes on TCP'

    allow_requeues "$by_rdma"
    ctl drain rdma
    carries_writes "$by_tcp"
    ctl undrain rdma
    carries_writes "$by_rdma"
    stop_load
    stop_ledger
    json_holds "$(ctl connections --json)" '[.controllers[].transport] | sort == ["rdma", "tcp"]'
}

scenario export-without-rdma 60 over tcp export_without_rdma
export_without_rdma() {
    local output other=nqn.2026-12.io.example:other
    rdma link delete rxe0
    defer rdma link add rxe0 type rxe netdev lab0
    echo '{}' >config.json
    spawn_daemon
    eventually 30 test -S control.sock
    ctl export b.img --size 4MiB --subsystem "$other" --allow-any-host >output 2>&1
    matches "$(<output)" 'export .*b.img --listen tcp://'
    lacks "$(</proc/net/tcp)" ':0000 0A ' # nothing listens

    output=$(ctl export a.img --size 4MiB --subsystem "$nqn" --host "$host1" --listen "tcp://$address")
    matches "$output" "(nvme connect -t tcp -a $address [^"$'\n'"]*)"
    defer disconnect_all
    expect_kernel 'nvme_fabrics: ctrl_loss_tmo < 0 will reconnect forever'
    eval "${BASH_REMATCH[1]} --keep-alive-tmo 30"
    await_disk 1
    put "$disk" 1 a
    block_is a.img 1 a
    lacks "$(discover)" "$other"
}

# The keys that the specification derives from $tls_key, as libnvme 1.16 and SPDK do, for each identity version.
standard_digest=KkfYS+JslC9+RhqszA0gzuj1RGg/jxhhc90QTFdzmLM=
standard_psks=(f2ec5bbe733ff7b1352c84aeb20291052cb93174ae1bfd201ac5ea0c82a62076
    71365cad1fd3beb9659607edc555dbdeb4e6bcdcae345c61216915ce1397ead7)

# configure_tls KEYS: of the one host.
configure_tls() {
    local tls='' listener_keys='"transport": "tcp", "tls": "optional", '
    configure "$(ns 1 ram 4MiB)" "\"hosts\": [{\"nqn\": \"$host1\", $1}]"
}

# serves_from_the_keyring: with the one key that is there, which it then removes.
serves_from_the_keyring() {
    local connect_options=(--tls)
    connect --nr-io-queues 1
    put "$disk" 1 a
    block_is "$disk" 1 a
    json_holds "$(ctl connections --json)" '.connections | length == 2 and all(.tls)'
    disconnect
    debian_13 usr/bin/keyctl clear %:.nvme
}

scenario identities-tls 120 over tls tls_identities
tls_identities() {
    configure_tls "\"tls_key\": \"$tls_key\""
    start_daemon
    debian_13 usr/bin/keyctl add -x psk "NVMe0R01 $host1 $nqn" "${standard_psks[0]}" %:.nvme
    serves_from_the_keyring
    debian_13 usr/bin/keyctl add -x psk "NVMe1R01 $host1 $nqn $standard_digest" "${standard_psks[1]}" %:.nvme
    serves_from_the_keyring

    # This nvme-cli derives in the other way. A version 1 identity shows that, and one of version 0 does not.
    debian_13 usr/sbin/nvme check-tls-key --keydata "$tls_key" --hostnqn "$host1" --subsysnqn "$nqn" --identity 1 --insert
    serves_from_the_keyring
    configure_tls "\"tls_key\": \"$tls_key\", \"tls_derivation\": \"compat\""
    ctl reload
    debian_13 usr/sbin/nvme check-tls-key --keydata "$tls_key" --hostnqn "$host1" --subsysnqn "$nqn" --identity 0 --insert
    serves_from_the_keyring
}

scenario rotation-tls 120 over tls tls_rotation
tls_rotation() {
    local id line
    defer rm -f /etc/nvme/tlskey
    echo "$tls_key" >/etc/nvme/tlskey
    echo '{}' >config.json
    spawn_daemon
    eventually 30 test -S control.sock
    line=$(ctl export a.img --size 4MiB --subsystem "$nqn" --host "$host1" --listen "tcp://$address" \
        --tls-key-file /etc/nvme/tlskey | grep 'nvme connect -t tcp')

    expect_refused_host "$host1"
    refused '' nvme connect -t tcp -a "$address" -s 4420 -n "$nqn"
    end_step
    logged 'has to use TLS'

    defer disconnect_all
    expect_kernel 'nvme_fabrics: ctrl_loss_tmo < 0 will reconnect forever'
    eval "debian_13 usr/sbin/nvme ${line#*nvme } --keep-alive-tmo 30"
    await_disk 1
    controller=$(basename /sys/class/nvme/nvme*) id=$(controller_id)
    start_load "$disk"
    debian_13 usr/sbin/nvme gen-tls-key --hmac 1 >next.key
    ctl allow "$nqn" "$host1" --tls-key-file next.key
    makes_progress "$disk"
    stop_load
    equals "$(controller_id)" "$id" "the controller's id"
    disconnect

    expect_kernel "nvme $any_controller: queue 0: TLS handshake complete, error -13"
    refused '' attach
    end_step
    debian_13 usr/bin/keyctl clear %:.nvme
    connect_options=(--tls --tls-key "$(<next.key)")
    connect
    verify "$disk" --bsrange=512-256k

    { ctl status --json && ctl connections --json && ctl config show; } >shown
    not grep -F -e "${tls_key:16:20}" -e "$(cut -c 17-36 next.key)" shown daemon.log
}
