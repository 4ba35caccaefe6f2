# shellcheck shell=bash disable=SC2034,SC2154
# The main job, once for each provider that Soft-RoCE can run.
suite serving

for each in verbs verbs_ex; do
    scenario "discovery-$each" 60 with_provider "$each" discovery
    scenario "data-$each" 120/600 with_provider "$each" data_of_every_size
    scenario "filesystems-$each" 120 with_provider "$each" filesystems_survive_a_restart
    scenario "reset-$each" 90 with_provider "$each" reset_and_disconnect_under_load
done

with_provider() {
    provider=$1
    "${@:2}"
}

# Each host sees, and gets, only what it may use; a wildcard listener reports the address asked.
discovery() {
    local other=nqn.2026-12.io.example:other listeners log
    listeners='{"address": "192.0.2.1"}, {"address": "0.0.0.0", "port": 4421}'
    configure_subsystems "$(subsystem "$nqn" "$(ns 1 ram 4MiB)" "\"hosts\": [{\"nqn\": \"$host1\"}]"),
        $(subsystem "$other" "$(ns 1 null 4MiB)" "\"hosts\": [{\"nqn\": \"$host2\"}]")"
    start_daemon

    log=$(discover)
    matches "$log" "trsvcid: +4420[[:space:]]+subnqn: +${nqn}[[:space:]]+traddr: +192.0.2.1"
    lacks "$log" "$other"
    log=$(discover -a 192.0.2.2 -s 4421 "${as_host2[@]}")
    matches "$log" "trsvcid: +4421[[:space:]]+subnqn: +${other}[[:space:]]+traddr: +192.0.2.2"
    lacks "$log" "$nqn|0\.0\.0\.0"

    expect_refused_host "$host2"
    refused '' attach "${as_host2[@]}"
    end_step
    eventually 5 logged "$host2"

    nvme_fabrics connect-all -a 192.0.2.2 -s 4421 --keep-alive-tmo 30
    await_disk 1
    put "$disk" 0 a
    block_is "$disk" 0 a
    matches "$(nvme list-subsys)" 'traddr=192.0.2.1,trsvcid=4420[^ ]* live' 'traddr=192.0.2.2,trsvcid=4421[^ ]* live'
    matches "$(ctl connections --json)" "\"transport\": *\"$transport\""
    [[ $transport == tcp ]] || matches "$(ctl connections --json)" "\"provider\": *\"$provider\""
    disconnect_all
    stop_daemon
}

# 512 B to 2 MiB, on a block device and a file, from both processors to both pollers.
data_of_every_size() {
    local size block file index=0 jobs=()
    new_loop backing 32M
    new_ext4 "$scratch/fs" 48M
    configure "$(ns 1 block "$backing"), $(ns 2 file "$scratch/fs/a.img" '"size": "32MiB"')" '' "$two_pollers"
    start_daemon
    connect
    await_disk 1 block
    await_disk 2 file

    for size in 512-512:16k 4k-4k:64k 4608-4608:72k 64k-64k:256k 1m-1m:1m 2m-2m:2m 512-256k:1m; do
        for disk in "$block" "$file"; do
            jobs+=(--name="$size" --filename="$disk" --bsrange="${size%:*}" --size="${size#*:}"
                --offset=$((index * 2))m --cpus_allowed=$((index % 2)))
        done
        index=$((index + 1))
    done
    fio "${fio_verifying[@]}" --rw=randwrite --iodepth=4 --loops="$(count 1 20)" "${jobs[@]}" >fio.log 2>&1
    put "$block" 8000 b
    put "$file" 8000 f
    block_is "$backing" 8000 b
    block_is "$scratch/fs/a.img" 8000 f
    matches "$(ctl connections --json)" '"poller": *0' '"poller": *1'
}

filesystems_survive_a_restart() {
    local ext4 xfs id
    new_loop backing 32M
    configure "$(ns 1 block "$backing"), $(ns 2 file "$scratch/xfs.img" '"size": "300MiB"')"
    start_daemon
    connect
    await_disk 1 ext4
    await_disk 2 xfs
    make_ext4 "$ext4"
    mkfs.xfs -q "$xfs"
    head -c 300000 /dev/urandom >data
    mount_at "$scratch/ext4" "$ext4"
    mount_at "$scratch/xfs" "$xfs"
    tee ext4/data xfs/data <data >/dev/null
    umount ext4 xfs

    expect_reconnects
    id=$(controller_id)
    stop_daemon
    start_daemon
    await_reconnect "$id"
    e2fsck -fn "$ext4"
    mount "$ext4" ext4
    mount "$xfs" xfs
    cmp data ext4/data
    cmp data xfs/data
}

reset_and_disconnect_under_load() {
    configure "$(ns 1 file "$scratch/a.img" '"size": "8MiB"')" '' "$two_pollers"
    start_daemon
    connect
    start_load "$disk" --iodepth=32
    expect_kernel "nvme $controller: resetting controller"
    allow_cancelled_commands
    allow_requeues
    nvme reset "/dev/$controller"
    makes_progress "$disk"
    end_step
    stop_load

    start_load "$disk" --iodepth=32
    allow_cancelled_commands
    allow_requeues
    allow_lost_disk "$disk"
    disconnect
    eventually 20 has_ended "$load"
    end_step
    eventually 20 holds_connections 0
    connect
    verify "$disk" --size=128k
    disconnect
    stop_daemon
}

suite old-kernel --kernel 6.1
scenario linux-6.1-verbs 90 with_provider verbs reset_and_disconnect_under_load
scenario linux-6.1-verbs_ex 90 with_provider verbs_ex reset_and_disconnect_under_load
