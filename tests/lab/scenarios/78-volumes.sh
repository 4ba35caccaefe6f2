# shellcheck shell=bash disable=SC2034,SC2154
# Volumes and snapshots on real XFS and LVM. The suite "service" goes on at the end of this file.
suite volumes

# serve_pools POOLS [WRAPPER...]: the wrapper is the volume service's.
serve_pools() {
    configure_pools "$1"
    start_daemon
    start_volumes "${@:2}"
}

# size_is DEVICE MIB
size_is() {
    file_is "/sys/block/${1##*/}/size" $(($2 * 2048))
}

# logical_volumes POOL: prints the name of each but the thin pool.
logical_volumes() {
    lvs --noheadings --options lv_name --select 'lv_name != pool' "lab-$1"
}

# discard_volume VOLUME CONTROLLER [CTL]
discard_volume() {
    settle_udev
    disconnect "$2"
    "${3:-ctl}" volume detach "$1" --all
    "${3:-ctl}" volume delete "$1"
}

# lives_a_life POOL CTL: one volume, a snapshot and a clone, from creation to deletion.
lives_a_life() {
    local first first_controller first_uuid first_backing
    connect_volume "$2" volume create "$1/a" --size 8MiB
    first=$disk first_controller=$controller first_uuid=$uuid first_backing=$backing
    put "$first" 1 a
    "$2" snapshot create "$1/a@s"
    put "$first" 1 b

    connect_volume "$2" volume create "$1/b" --from "$1/a@s"
    block_is "$disk" 1 a
    block_is "$first" 1 b
    equals "$(<"/sys/block/${disk##*/}/uuid")" "$uuid" "the clone's UUID on the host"
    lacks "$uuid" "$first_uuid"

    "$2" volume resize "$1/a" --size 12MiB
    eventually 20 size_is "$first" 12
    put "$first" 3071 c
    block_is "$first_backing" 3071 c

    refused 'is attached' "$2" volume delete "$1/a"
    discard_volume "$1/a" "$first_controller" "$2"
    "$2" snapshot delete "$1/a@s"
    block_is "$disk" 1 a
    discard_volume "$1/b" "$controller" "$2"
}

scenario volumes-on-xfs-and-lvm 180 volumes_on_xfs_and_lvm
volumes_on_xfs_and_lvm() {
    new_xfs_pool files
    new_thin_pool fast
    serve_pools "$(xfs_pool files), $(thin_pool fast)"
    lives_a_life files ctl
    equals "$(ls files)" '' 'what is left in the folder'
    lives_a_life fast ctl
    equals "$(logical_volumes fast)" '' 'what is left in the volume group'
}

scenario thin-volumes-are-blank 180 thin_volumes_are_blank
thin_volumes_are_blank() {
    new_thin_pool fast 4
    lvcreate --quiet --thin --virtualsize 4M --name nvmeofd.a.foreign --addtag nvmeofd lab-fast/pool
    put /dev/lab-fast/nvmeofd.a.foreign 0 f
    serve_pools "$(thin_pool fast '"max_provisioned_percent": 400')"

    # Each takes three quarters of the pool, so the second gets chunks that the first has filled.
    connect_volume ctl volume create fast/a --size 3MiB
    dd if=/dev/urandom of="$disk" bs=1M count=3 iflag=fullblock oflag=direct status=none
    discard_volume fast/a "$controller"
    connect_volume ctl volume create fast/a --size 3MiB
    cmp -n 3M "$disk" /dev/zero
    fio --name=chunks --filename="$disk" --direct=1 --rw=write:60k --bs=4k --number_ios=48 --zero_buffers --minimal >fio.log
    says '^ *7[0-9]\.' lvs --noheadings --options data_percent lab-fast/pool || fail "the chunks are not allocated"
    dd if="$disk" bs=1M iflag=direct status=none | cmp -n 3M - /dev/zero
    discard_volume fast/a "$controller"

    lvchange --quiet --zero n lab-fast/pool
    refused 'does not zero.*lvchange --zero y lab-fast/pool' ctl volume create fast/b --size 1MiB
    eventually 30 says 'does not zero' ctl health
    lvchange --quiet --zero y --errorwhenfull n lab-fast/pool
    matches "$(ctl pool list)" 'lvchange --errorwhenfull y lab-fast/pool'
    eventually 30 ctl health

    matches "$(ctl volume delete fast/nvmeofd.a.foreign)" 'Nothing changed'
    matches "$(logical_volumes fast)" '^ *nvmeofd.a.foreign *$'
    block_is /dev/lab-fast/nvmeofd.a.foreign 0 f
}

# write_in_order DEVICE: fills one block after another until the file "stop" exists, and notes each in "written".
write_in_order() {
    local block
    for ((block = 0; block < 4000; block++)); do
        [[ ! -e stop ]] || return 0
        put "$1" "$block" w
        echo "$block" >>written
    done
}

has_written_in_order() {
    [[ -e written ]] && mapfile -t written <written && ((${#written[@]} >= $1))
}

scenario snapshot-under-load-lvm 180 snapshot_under_load thin
scenario snapshot-under-load-xfs 180 snapshot_under_load xfs
snapshot_under_load() {
    local source source_controller writer written before after
    "new_$1_pool" p
    serve_pools "$("$1_pool" p)"
    connect_volume ctl volume create p/a --size 20MiB
    source=$disk source_controller=$controller
    start_load "$source" --offset=16M
    write_in_order "$source" &
    writer=$!
    eventually 30 has_written_in_order 20
    before=${#written[@]}
    ctl snapshot create p/a@s
    has_written_in_order "$before"
    after=${#written[@]}
    eventually 30 has_written_in_order $((after + 5))
    : >stop
    wait "$writer"
    makes_progress "$source"

    # A clone of the volume itself, and growth, under the same load.
    ctl volume create p/direct --from p/a
    ctl volume resize p/a --size 24MiB
    eventually 20 size_is "$source" 24
    put "$source" 6143 g
    stop_load
    dd if="$source" of=expected bs=4096 count=$((after + 5)) iflag=direct status=none
    discard_volume p/a "$source_controller"

    connect_volume ctl volume create p/restored --from p/a@s --size 28MiB
    size_is "$disk" 28
    cmp -n $((before * 4096)) expected "$disk"
    block_is "$disk" $((after + 1)) 0 # the first that was certainly sent after the answer
    block_is "$disk" 6143 0
    connect_volume ctl volume attach p/direct
    cmp -n $(((after + 5) * 4096)) expected "$disk"
}

scenario full-pool-of-volumes 180 full_pool_of_volumes
full_pool_of_volumes() {
    new_thin_pool fast 4
    serve_pools "$(thin_pool fast '"max_provisioned_percent": 300')"
    connect_volume ctl volume create fast/a --size 8MiB
    refused 'no room for 5 ?MiB more.*max_provisioned_percent' ctl volume create fast/b --size 5MiB

    allow_kernel 'device-mapper: thin: [0-9:]+ reached low water mark for data device'
    dd if=/dev/urandom of="$disk" bs=1M count=4 iflag=fullblock oflag=direct status=none
    refused 'Capacity Exceeded' io write "$disk" 1024
    refused 'pool "fast": it is full' ctl volume create fast/b --size 1MiB
    refused 'it is full' ctl snapshot create fast/a@s
    eventually 30 says 'pool "fast": it is full' ctl health
    not ctl health || fail "a full pool counts as healthy"
    matches "$(ctl status)" 'fast +lvm_thin +4 ?MiB +4 ?MiB' 'it is full'

    discard_volume fast/a "$controller"
    connect_volume ctl volume create fast/b --size 1MiB
    put "$disk" 0 b
    eventually 30 ctl health
}

scenario volume-group-comes-and-goes 240 volume_group_comes_and_goes
volume_group_comes_and_goes() {
    new_thin_pool fast
    serve_pools "$(thin_pool fast)"
    connect_volume ctl volume create fast/a --size 4MiB
    put "$disk" 0 a dsync
    disconnect
    ctl snapshot create fast/a@s
    ctl volume create fast/b --from fast/a@s

    # As after a boot at which nothing activated the group.
    kill_volumes
    stop_daemon
    vgchange --quiet --activate n lab-fast
    start_daemon
    start_volumes
    eventually 60 says 'fast/a +online.*fast/b +online' ctl volume list
    connect_volume ctl volume attach fast/b
    block_is "$disk" 0 a
    disconnect
    ctl volume detach fast/b --all
    matches "$(lvs --noheadings --options lv_attr --select 'lv_name =~ "^nvmeofd.a.s"' lab-fast)" '^ *Vwi---tz-k'
    eventually 30 ctl health

    kill_volumes
    stop_daemon
    vgchange --quiet --activate n lab-fast
    losetup --detach "$fast_device"
    start_daemon
    start_volumes
    refused 'Volume group .*lab-fast.* not found' ctl volume create fast/c --size 4MiB
    refused 'Volume group .*lab-fast.* not found' ctl volume delete fast/b
    refused 'Volume group .*lab-fast.* not found' ctl snapshot delete fast/a@s
    eventually 30 says 'pool "fast": .*not found' ctl health
    matches "$(ctl volume list)" 'fast/a +waiting' 'fast/b +deleting'

    # The deletions are finished once it is back.
    losetup "$fast_device" fast_device.img
    eventually 90 says '^ *nvmeofd\.a\.[0-9a-f]{16} *$' logical_volumes fast
    eventually 60 ctl health
    connect_volume ctl volume attach fast/a
    block_is "$disk" 0 a
}

# Writes bin/lvcreate. While the file "hold" exists, it stops before it works on lab-slow, with that group's lock.
make_lvcreate_hang() {
    mkdir -p bin /run/lock/lvm
    cat >bin/lvcreate <<SCRIPT
#!/bin/bash
if [[ \$* == *lab-slow* && -e $scratch/hold ]]; then
    {
        flock 9
        echo \$\$ >$scratch/held
        while [[ -e $scratch/hold ]]; do sleep 0.2; done
    } 9>>/run/lock/lvm/V_lab-slow
fi
$(command -v lvcreate) "\$@" && echo made >>$scratch/made
SCRIPT
    chmod +x bin/lvcreate
    defer rm -f "$scratch/hold"
}

# hang_at COMMAND...: runs it in the background as $hung, until its lvcreate hangs.
hang_at() {
    rm -f held made
    : >hold
    "$@" >hung.log 2>&1 &
    hung=$!
    eventually 60 test -s held
}

scenario hung-lvcreate 240 hung_lvcreate
hung_lvcreate() {
    local hung busy
    new_thin_pool slow
    new_thin_pool fast
    make_lvcreate_hang
    serve_pools "$(thin_pool slow), $(thin_pool fast)" env "PATH=$scratch/bin:$PATH"
    connect_volume ctl volume create slow/busy --size 4MiB
    busy=$disk
    start_load "$busy"
    connect_volume ctl volume create slow/leaving --size 4MiB

    hang_at ctl volume create slow/late --size 4MiB
    makes_progress "$busy"
    allow_reconnects
    allow_refusal
    ctl volume detach slow/leaving "$host1"
    connect_volume ctl volume create fast/a --size 4MiB
    put "$disk" 0 a
    ctl snapshot create fast/a@s
    matches "$(ctl volume list)" 'slow/late +creating'
    makes_progress "$busy"

    not has_ended "$hung" || fail "lvcreate did not hang"
    rm hold
    wait "$hung"
    matches "$(ctl volume list)" 'slow/late +online'
    stop_load
}

# waits_for_a_file_lock PID
waits_for_a_file_lock() {
    [[ $(</proc/locks) =~ -\>\ FLOCK\ +ADVISORY\ +WRITE\ $1\  ]]
}

scenario killed-during-lvcreate 180 killed_during_lvcreate
killed_during_lvcreate() {
    local hung
    new_thin_pool slow
    make_lvcreate_hang
    serve_pools "$(thin_pool slow)" env "PATH=$scratch/bin:$PATH"
    hang_at ctl volume create slow/a --size 4MiB
    kill_volumes
    not wait "$hung" || fail "the creation was reported as done"

    start_volumes
    eventually 30 waits_for_a_file_lock "$volumes"
    matches "$(ctl volume list)" 'slow/a +creating'
    rm hold
    eventually 60 says 'There is no volume' ctl volume list
    [[ -e made ]] || fail "the record went before lvcreate had ended"
    equals "$(logical_volumes slow)" '' 'what is left in the volume group'
    connect_volume ctl volume create slow/a --size 4MiB
    put "$disk" 0 a
}

# Writes LVM's changing tools to bin/. The call whose number is in "kill-at" runs, and then kills the service.
kill_after_each_tool() {
    local tool
    mkdir -p bin
    for tool in lvcreate lvchange lvextend lvremove; do
        cat >"bin/$tool" <<SCRIPT
#!/bin/bash
$(command -v "$tool") "\$@" || exit
left=\$((\$(<$scratch/kill-at) - 1))
echo \$left >$scratch/kill-at
((left != 0)) || kill -KILL \$PPID
SCRIPT
        chmod +x "bin/$tool"
    done
}

# is_tidy: each logical volume has a finished record, and each record a logical volume.
is_tidy() {
    local listed
    listed=$(ctl volume list && ctl snapshot list)
    [[ ! $listed =~ creating|deleting && $(grep -c '^p/' <<<"$listed") == "$(logical_volumes p | wc -l)" ]]
}

# killed_after_call N COMMAND...: kills the service after the command's Nth tool, and then repeats the command.
killed_after_call() {
    echo "$1" >kill-at
    not ctl "${@:2}" || fail "$* has fewer calls"
    wait "$volumes" 2>/dev/null || true
    start_volumes env "PATH=$scratch/bin:$PATH"
    eventually 60 is_tidy
    ctl "${@:2}"
}

scenario killed-after-each-lvm-call 480 killed_after_each_lvm_call
killed_after_each_lvm_call() {
    local call
    new_thin_pool p
    echo 0 >kill-at
    kill_after_each_tool
    serve_pools "$(thin_pool p)" env "PATH=$scratch/bin:$PATH"
    killed_after_call 1 volume create p/a --size 4MiB
    connect_volume ctl volume attach p/a
    put "$disk" 0 a
    killed_after_call 1 volume resize p/a --size 8MiB
    eventually 20 size_is "$disk" 8
    killed_after_call 1 snapshot create p/a@s
    put "$disk" 0 b
    for call in 1 2 3; do # copy, activate and grow
        killed_after_call "$call" volume create "p/c$call" --from p/a@s --size 12MiB
        connect_volume ctl volume attach "p/c$call"
        size_is "$disk" 12
        block_is "$disk" 0 a
        disconnect
    done
    ctl volume detach p/c1 --all
    killed_after_call 1 volume delete p/c1
    killed_after_call 1 snapshot delete p/a@s
    equals "$(logical_volumes p | wc -l)" 3 'the logical volumes that are left'
}

# The server's LVM has no filter here, and still does not look into volumes.
scenario lvm-inside-a-volume 180 lvm_inside_a_volume
lvm_inside_a_volume() {
    new_thin_pool fast
    serve_pools "$(thin_pool fast)"
    connect_volume ctl volume create fast/a --size 16MiB
    vgcreate --quiet --config "devices {global_filter=[\"a|^$disk|\", \"r|.|\"]}" hosts-own "$disk"
    disconnect
    sed -i 's/devices {.*//' "$LVM_SYSTEM_DIR/lvm.conf"
    ctl snapshot create fast/a@s
    connect_volume ctl volume create fast/b --from fast/a@s
    disconnect
    matches "$(blkid --probe "$backing")" LVM2_member
    matches "$(pvs --noheadings --options pv_name)" "^ *$fast_device *\$"
    ctl volume detach fast/b --all
    ctl volume delete fast/b
}

scenario slow-snapshot 180 slow_snapshot
slow_snapshot() {
    local hung
    new_thin_pool slow
    make_lvcreate_hang
    serve_pools "$(thin_pool slow)" env "PATH=$scratch/bin:$PATH"
    connect_volume ctl volume create slow/a --size 4MiB
    hang_at ctl snapshot create slow/a@s
    put "$disk" 0 a # ends when the target opens the gate by itself
    rm hold
    not wait "$hung" || fail "a snapshot that missed its instant was kept"
    matches "$(<hung.log)" 'took over 10 s'
    [[ -e made ]] || fail "lvcreate made no snapshot"
    matches "$(ctl snapshot list)" 'There is no snapshot'
    matches "$(logical_volumes slow)" "^ *${backing##*/} *\$"

    ctl snapshot create slow/a@s
    connect_volume ctl volume create slow/b --from slow/a@s
    block_is "$disk" 0 a
}

# volumes-on-xfs-and-lvm stays in the default tier.
tier soak thin-volumes-are-blank snapshot-under-load-lvm snapshot-under-load-xfs full-pool-of-volumes
tier soak volume-group-comes-and-goes hung-lvcreate killed-during-lvcreate slow-snapshot
tier soak killed-after-each-lvm-call lvm-inside-a-volume

suite service --systemd

# unit_is UNIT STATE
unit_is() {
    [[ $(systemctl is-active "$1") == "$2" ]]
}

save_volume_journal() {
    journalctl --unit nvmeofd-volumes --since "$1" --output short-monotonic >"$scratch/volume-journal.log"
}

# ask_remotely PATH JSON
ask_remotely() {
    local folder=/etc/nvmeofd/certificates/clients/k
    curl --silent --show-error --fail-with-body --noproxy '*' --max-time 60 --cacert "$folder/ca.crt" \
        --cert "$folder/tls.crt" --key "$folder/tls.key" --json "$2" "https://127.0.0.1:9421/v1/$1"
}

# LVM has its stock configuration here, with udev and dmeventd.
scenario service-volumes 420 service_has_volumes
service_has_volumes() {
    local pid
    systemctl start systemd-udevd dm-event.socket
    new_xfs_pool files
    new_thin_pool fast
    defer settle_udev
    defer save_volume_journal "@$EPOCHREALTIME"
    configure_subsystems ''
    start_service
    defer systemctl stop nvmeofd-volumes.socket
    equals "$(systemd-analyze verify --man=no nvmeofd-volumes.{service,socket} 2>&1)" '' 'what systemd finds in the units'
    unit_is nvmeofd-volumes.socket active
    not pgrep --exact nvmeofd-volumes || fail "the volume service runs without a pool"

    defer rm -r /etc/nvmeofd/certificates
    nvmeofctl certificates --server 127.0.0.1 --client k
    configure_pools "$(xfs_pool files), $(thin_pool fast)" \
        '"remote_management": {"address": "127.0.0.1", "port": 9421, "clients": [{"name": "k", "pools": ["fast"]}]}'
    reload_service
    eventually 60 unit_is nvmeofd-volumes.service active # nothing but the daemon has asked for it
    lives_a_life files nvmeofctl
    lives_a_life fast nvmeofctl
    ask_remotely volume/create '{"volume": "fast/kept", "size": 4194304}'
    connect_volume nvmeofctl volume attach fast/kept
    put "$disk" 0 k
    settle_udev
    matches "$(udevadm info --query symlink "$backing")" "${backing#/dev/}"

    systemctl restart nvmeofd-volumes
    matches "$(nvmeofctl volume list)" "fast/kept +online.*attached to $host1"
    expect_reconnects
    systemctl restart nvmeofd
    block_is "$disk" 0 k
    end_step
    matches "$(ask_remotely volume/list '{}')" fast/kept
    settle_udev
    disconnect

    # Each of the two comes back after a crash.
    systemctl kill --signal KILL nvmeofd
    eventually 60 says '^1$' unit_property NRestarts
    eventually 60 says 'fast/kept +online' nvmeofctl volume list
    pid=$(systemctl show --property MainPID --value nvmeofd-volumes)
    holds "$pid > 1" "the volume service's process id"
    kill -KILL "$pid"
    eventually 30 has_ended "$pid"
    nvmeofctl volume resize fast/kept --size 8MiB

    pid=$(systemctl show --property MainPID --value nvmeofd-volumes)
    systemctl stop nvmeofd
    eventually 30 unit_is nvmeofd-volumes.socket inactive
    eventually 30 unit_is nvmeofd-volumes.service inactive
    has_ended "$pid"
    systemctl start nvmeofd
    eventually 60 unit_is nvmeofd-volumes.service active
    connect_volume nvmeofctl volume attach fast/kept
    block_is "$disk" 0 k
    discard_volume fast/kept "$controller" nvmeofctl
    eventually 30 is_healthy

    configure_subsystems ''
    reload_service
    eventually 60 unit_is nvmeofd-volumes.service inactive
}
tier soak service-volumes
