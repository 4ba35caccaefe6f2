# shellcheck shell=bash disable=SC2034,SC2154
# nvmeofctl against the installed service. The initiator suite has probe and perf, and the
# clusters suite more of drain.

scenario export 120 from_nothing_to_a_disk
from_nothing_to_a_disk() {
    local line id forever='nvme_fabrics: ctrl_loss_tmo < 0 will reconnect forever'
    new_loop backing 16M
    new_mapping exported "0 32768 linear $backing 0"
    start_service

    # By the kernel's name, which is not the one to record.
    exits 0 'Exported /dev/mapper/exported .16 MiB. as namespace 1 of ([^[:space:]]+)' \
        nvmeofctl export "/dev/dm-$(dmsetup info -c --noheadings -o minor exported)"
    nqn=${BASH_REMATCH[1]}
    matches "$output" 'No host may connect' "(nvme connect -t rdma -a $address [^"$'\n'"]*)"
    line=${BASH_REMATCH[1]}
    exits 0 '^Nothing changed' nvmeofctl export /dev/mapper/exported
    defer disconnect_all
    expect_kernel "$forever"
    expect_refused_host "$host1"
    refused . eval "$line"
    end_step
    exits 0 '^Done' nvmeofctl allow /dev/mapper/exported "$host1"
    exits 0 '^Nothing changed' nvmeofctl allow "$nqn" "$host1"
    expect_kernel "$forever"
    eval "$line --reconnect-delay 1 --keep-alive-tmo 30 --tos 106"
    await_disk 1
    end_step
    controller=$(cd /sys/class/nvme && echo *)
    start_load "$disk" --rate_iops=200

    matches "$(nvmeofctl connections)" "$host1 +192.0.2.[12]:[0-9]+ .* 106 +0 +no"
    matches "$(nvmeofctl top --interval 0.1)" '/dev/mapper/exported\s' "$host1\s"
    eventually 20 says '"iops":[1-9]' nvmeofctl top --interval 0.2 --json
    matches "$(completions disable /dev/ma)" /dev/mapper/exported
    exits 4 "$host1" nvmeofctl drain 0.0.0.0
    exits 0 '^Nothing changed' nvmeofctl undrain 0.0.0.0
    id=$(controller_id)
    expect_reconnects
    exits 0 'Disconnected 1 controller' nvmeofctl disconnect "$host1"
    await_reconnect "$id"
    makes_progress "$disk"
    matches "$(nvmeofctl connections)" 'REASON.*administrator'
    exits 4 "$host1" nvmeofctl unexport /dev/mapper/exported
    stop_load
    settle_udev

    expect_withdrawal "$host1"
    exits 0 '^Done' nvmeofctl deny "$nqn" "$host1"
    eventually 20 says 'No host is connected' nvmeofctl connections
    exits 0 '^Done' nvmeofctl unexport /dev/mapper/exported
    exits 0 '^Nothing changed' nvmeofctl unexport /dev/mapper/exported
    matches "$(nvmeofctl status)" 'There is no listener' 'Nothing is exported'
}

scenario move-a-disk 120 disks_are_moved
disks_are_moved() {
    local image=$scratch/a.img uuid before
    configure "$(ns 1 file "$image" '"size": "16MiB"')" "\"hosts\": [{\"nqn\": \"$host1\"}]"
    start_service
    connect
    uuid=$(<"/sys/block/${disk##*/}/uuid")
    start_load "$disk" --rate_iops=200

    before=$(</etc/nvmeofd/config.json)
    exits 1 'config.json: subsystems\[0\].namespaces\[0\]' nvmeofctl unexport "$image" --force
    exits 1 'config.json: subsystems\[0\].hosts\[0\]' nvmeofctl deny "$nqn" "$host1"
    equals "$(</etc/nvmeofd/config.json)" "$before" "the administrator's file"

    # To other storage on the same server: the copy is another disk until it is adopted.
    allow_requeues
    exits 0 'its disk is closed' nvmeofctl disable "$image"
    cp "$image" "$image.new" && mv "$image.new" "$image"
    exits 1 wrong_disk nvmeofctl enable "$image"
    exits 0 online nvmeofctl adopt "$image" --keep-identity
    makes_progress "$disk"
    end_step

    # To a standby server, which has the printed configuration and none of the state.
    nvmeofctl config show --secrets >"$scratch/config.json"
    matches "$(<"$scratch/config.json")" "$uuid"
    lacks "$(<"$scratch/config.json")" '"size"' # which would create a blank file where it is missing
    expect_reconnects
    reset_service && systemctl start nvmeofd
    reload_service
    makes_progress "$disk"
    end_step
    stop_load
    settle_udev

    # Other data in its place. The identity is not the daemon's to change while the file gives it.
    configure "$(ns 1 file "$image")" "\"hosts\": [{\"nqn\": \"$host1\"}]" && reload_service
    allow_requeues
    nvmeofctl disable "$nqn" 1
    truncate -s 16M "$image.new" && mv "$image.new" "$image"
    exits 1 wrong_disk nvmeofctl enable "$nqn" 1
    exits 4 "$host1" nvmeofctl adopt "$nqn" 1 --new-identity
    exits 0 online nvmeofctl adopt "$nqn" 1 --new-identity --force
    eventually 20 has_new_identity 1 "$uuid"
}

scenario concurrent-exports 120 fifty_exports_survive_a_kill
fifty_exports_survive_a_kill() {
    local index pid exports=() before
    start_service
    pid=$(unit_property MainPID)
    for index in {1..50}; do
        # Half share one subsystem, and so one drop-in file.
        nvmeofctl export "$scratch/$index.img" --size 1MiB --subsystem "$nqn-$((index > 25 ? index : 0))" --json \
            >"$scratch/$index.json" &
        exports+=($!)
    done
    for index in "${exports[@]}"; do wait "$index"; done
    kill -KILL "$pid"

    eventually 30 has_ended "$pid"
    eventually 60 is_healthy
    before=$(jq -sc 'map([.subsystem, .nsid, .path, .uuid]) | unique | select(length == 50)' "$scratch"/[0-9]*.json)
    equals "$(nvmeofctl status --json | jq -c '[.subsystems[] | .nqn as $nqn | .namespaces[] |
        select(.state == "online") | [$nqn, .nsid, .path, .uuid]] | sort')" "$before" 'what is exported'
}

scenario doctor 120 doctor_finds_real_faults
doctor_finds_real_faults() {
    local lvm=(--config 'activation {udev_sync=0 udev_rules=0 monitoring=0} backup {backup=0 archive=0}')
    new_loop guest_disk 16M && new_loop shared_disk 16M
    load_modules dm_mod
    vgcreate "${lvm[@]}" guest "$guest_disk" && lvcreate "${lvm[@]}" --size 4M --name root --zero n guest
    defer dmsetup remove --noudevsync guest-root
    start_nvmet "$shared_disk"
    configure "$(ns 1 block "$guest_disk"), $(ns 2 block "$shared_disk")"
    reset_service && install_config
    exits 1 'note +daemon +nvmeofd is not running' nvmeofctl doctor
    matches "$output" 'rxe0 uses the provider verbs; SRQ yes, XRC no, extended verbs yes' 'active at .* on lab0' \
        'ok +gid' 'offers RoCE v2' 'MTU of 4096' 'does not report priority flow control' 'ok +memlock' 'ok +numa' \
        'ok +io_uring' "error +nvmet +[^>]*listens on $address:4420" "also exports $shared_disk" \
        "warning +path +$guest_disk" "error +disk +[^>]*LVM" "error +lvm +[^>]*guest-root"

    stop_nvmet && dmsetup remove --noudevsync guest-root
    systemctl start nvmeofd
    exits 0 'ok +daemon' nvmeofctl doctor
    matches "$output" "$shared_disk is online" "warning +lvm +[^>]*physical volume inside $guest_disk"
}

scenario metrics 90 metrics_are_clean
metrics_are_clean() {
    local scrape name
    nqn='nqn.2026-12.io.example:"odd\name'
    configure_subsystems '{"nqn": "nqn.2026-12.io.example:\"odd\\name", "allow_any_host": true,
        "namespaces": [{"nsid": 1, "type": "ram", "size": "16MiB"}, {"nsid": 2, "type": "block", "path": "/dev/absent"}]}' \
        '"metrics": {}'
    start_service
    connect
    put "$disk" 0 m
    matches "$(ss --listening --tcp --numeric)" '127.0.0.1:9420'
    scrape=$(curl --silent --show-error --fail --noproxy '*' http://127.0.0.1:9420/metrics)
    "$LAB_OUT/packages/promtool" check metrics <<<"$scrape"
    matches "$scrape" 'bytes_total\{[^}]*\\"odd\\{4}name[^}]*write[^}]*\} 4096' "host=\"$host1\"" '_bucket\{' waiting
    while read -r name; do
        matches "$scrape" "TYPE $name "
    done < <(grep -o 'nvmeofd_[a-z_]*' /usr/share/nvmeofd/alerts.yml)
}
