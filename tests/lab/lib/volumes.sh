# shellcheck shell=bash disable=SC2034,SC2154
# Pools, and the volume service beside the daemon under test. Make the pools first, so that they go last:
#
#   new_xfs_pool files && new_thin_pool fast
#   configure_pools "$(xfs_pool files), $(thin_pool fast)"
#   start_daemon && start_volumes

# new_xfs_pool NAME [SIZE]: XFS with reflinks at $scratch/NAME. XFS needs 300 MiB.
new_xfs_pool() {
    local device=${1}_device
    new_loop "$device" "${2:-512M}"
    mkfs.xfs -q -K -m reflink=1 "${!device}"
    mount_at "$scratch/$1" "${!device}" -t xfs
}

# new_thin_pool NAME [MIB]: the thin pool lab-NAME/pool, on the loop device $NAME_device.
new_thin_pool() {
    local device=${1}_device size=${2:-64}
    load_modules dm_thin_pool
    [[ -d /run/udev ]] || use_plain_lvm
    new_loop "$device" $((size + 16))M
    vgcreate --quiet --physicalextentsize 1M "lab-$1" "${!device}"
    defer env ${LVM_SYSTEM_DIR:+"LVM_SYSTEM_DIR=$LVM_SYSTEM_DIR"} vgchange --quiet --activate n "lab-$1"
    lvcreate --quiet --type thin-pool --size "${size}M" --chunksize 64k --poolmetadataspare n --name pool "lab-$1"
    lvchange --quiet --errorwhenfull y "lab-$1/pool"
}

# For a guest without udev. LVM makes the device nodes itself, and reads none of the host's disks.
use_plain_lvm() {
    export LVM_SYSTEM_DIR=$scratch/lvm LVM_SUPPRESS_FD_WARNINGS=1
    [[ ! -d $LVM_SYSTEM_DIR ]] || return 0
    mkdir "$LVM_SYSTEM_DIR"
    echo 'activation {udev_sync=0 udev_rules=0 monitoring=0} backup {backup=0 archive=0}
          global {thin_check_executable=""} devices {global_filter=["a|^/dev/loop|", "r|.|"]}' >"$LVM_SYSTEM_DIR/lvm.conf"
}

# xfs_pool NAME [KEYS]: prints the pool that new_xfs_pool made.
xfs_pool() {
    echo "{\"name\": \"$1\", \"type\": \"directory\", \"path\": \"$scratch/$1\"${2:+, $2}}"
}

# thin_pool NAME [KEYS]: prints the pool that new_thin_pool made.
thin_pool() {
    echo "{\"name\": \"$1\", \"type\": \"lvm_thin\", \"volume_group\": \"lab-$1\", \"thin_pool\": \"pool\"${2:+, $2}}"
}

# configure_pools POOLS [TOP_LEVEL_KEYS]: with no subsystem, on $listeners or else on $address.
configure_pools() {
    configure_subsystems '' "\"pools\": [$1]${2:+, $2}"
}

# start_volumes [WRAPPER...]: starts the volume service as $volumes, and waits until it listens.
start_volumes() {
    [[ -e $scratch/volumes.pid ]] || defer end_volumes
    rm -f "$scratch/control.sock.volumes"
    "$@" "$bin/nvmeofd-volumes" --state-dir "$scratch/state" --socket "$scratch/control.sock" \
        >>"$scratch/volumes.log" 2>&1 &
    volumes=$!
    echo "$volumes" >"$scratch/volumes.pid"
    eventually 30 volumes_listen
}

volumes_listen() {
    ! has_ended "$volumes" || fail "the volume service has exited"
    [[ -S $scratch/control.sock.volumes ]] && ctl volume list >/dev/null 2>&1
}

kill_volumes() {
    kill -KILL "$volumes"
    wait "$volumes" 2>/dev/null || true
}

# For cleanup, where the service is not our child.
end_volumes() {
    local pid
    read -r pid <"$scratch/volumes.pid"
    kill -KILL "$pid" 2>/dev/null
    eventually 30 has_ended "$pid"
}

# connect_volume COMMAND...: runs a `volume create` or `volume attach` for the host, and connects to that volume.
# Sets $nqn, $controller and $disk, and $uuid and $backing to the volume's UUID and its path on the target.
connect_volume() {
    local reply host=(--host "$host1")
    [[ " $* " != *' volume attach '* ]] || host=("$host1")
    reply=$("$@" "${host[@]}" --json)
    [[ $reply =~ \"subsystem\":\ *\"([^\"]+) ]] && nqn=${BASH_REMATCH[1]}
    [[ $reply =~ \"uuid\":\ *\"([^\"]+) ]] && uuid=${BASH_REMATCH[1]}
    [[ $reply =~ \"path\":\ *\"([^\"]+) ]] && backing=${BASH_REMATCH[1]}
    connect
}
