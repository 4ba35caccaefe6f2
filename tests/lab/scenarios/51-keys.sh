# shellcheck shell=bash disable=SC2034,SC2154
# Keys that are given and replaced through nvmeofctl.

scenario export-with-keys 60 export_with_keys
export_with_keys() {
    local line
    defer rm -f /etc/nvme/hostkey /etc/nvme/ctrlkey
    new_key 1 >/etc/nvme/hostkey
    new_key 1 "$nqn" >/etc/nvme/ctrlkey
    configure_subsystems '' '"require_authentication": true'
    start_daemon
    refused require_authentication ctl export a.img --size 4MiB --subsystem "$nqn" --host "$host1"
    line=$(ctl export a.img --size 4MiB --subsystem "$nqn" --host "$host1" --dhchap-key-file /etc/nvme/hostkey \
        --dhchap-ctrl-key-file - </etc/nvme/ctrlkey | grep 'nvme connect')
    defer disconnect_all
    expect_kernel 'nvme_fabrics: ctrl_loss_tmo < 0 will reconnect forever'
    eval "$line --keep-alive-tmo 30"
    await_disk 1
    controller=$(basename /sys/class/nvme/nvme*)
    file_is "/sys/class/nvme/$controller/reconnect_delay" 1
    put "$disk" 0 a

    new_key 1 >next.key
    matches "$(ctl allow "$nqn" "$host1" --dhchap-key-file next.key 2>&1)" "$host1\" still uses an old key"
    matches "$(ctl connections)" 'OLD KEY'
    matches "$(ctl health)" '^healthy.*warning: .*old key'
    echo -n "$(<next.key)" >"/sys/class/nvme/$controller/dhchap_secret"
    eventually 10 says '^healthy$' ctl health
    block_is "$disk" 0 a
}
