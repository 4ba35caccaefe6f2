# shellcheck shell=bash disable=SC2034,SC2154
# Disks, filesystems and networks for a scenario, and the kernel's own target as a control.
# Each is taken down after the scenario.

# load_modules MODULE...
load_modules() {
    local module
    for module; do
        [[ -d /sys/module/$module ]] || modprobe "$module"
    done
}

# new_scsi_disk [SCSI_DEBUG_PARAMETER...]: /dev/sda, of 8 MiB and with a WWID.
new_scsi_disk() {
    load_modules sd_mod
    modprobe scsi_debug dev_size_mb=8 delay=0 "$@"
    defer eventually 10 rmmod scsi_debug
    eventually 10 test -b /dev/sda
}

# new_loop VARIABLE SIZE [LOSETUP_OPTION...]: a block device on the file $scratch/VARIABLE.img.
new_loop() {
    truncate -s "$2" "$scratch/$1.img"
    printf -v "$1" %s "$(losetup --find --show "${@:3}" "$scratch/$1.img")"
    defer losetup --detach "${!1}"
}

# Without udev, dmsetup has to make the device nodes itself.
[[ -d /run/udev ]] || export DM_DISABLE_UDEV=1

# new_mapping NAME TABLE: the device /dev/mapper/NAME.
new_mapping() {
    load_modules dm_mod
    dmsetup create "$1" --uuid "lab-$1" --table "$2"
    defer remove_mapping "$1"
}

# remap NAME TABLE
remap() {
    dmsetup load "$1" --table "$2"
    dmsetup resume --nolockfs "$1"
}

remove_mapping() {
    dmsetup remove --retry "$1"
}

# mount_at FOLDER DEVICE [MOUNT_OPTION...]
mount_at() {
    mkdir -p "$1"
    mount "${@:3}" "$2" "$1"
    # Lazily, as a daemon that was killed holds its files for a moment more.
    defer umount --lazy --quiet "$1"
}

make_ext4() {
    mkfs.ext4 -q -F -b 4096 -E nodiscard,lazy_itable_init=0,lazy_journal_init=1 "$@"
}

# new_ext4 FOLDER SIZE
new_ext4() {
    new_loop "${1##*/}_device" "$2"
    local device=${1##*/}_device
    make_ext4 "${!device}"
    mount_at "$1" "${!device}" -t ext4
}

# Gives target and host an RDMA device each, rxe_target and rxe_host, joined by a veth pair on
# which packets can be dropped. Sets $address and $host_address. TCP between those two goes through "lo".
two_devices() {
    local interface
    address=198.51.100.1 host_address=198.51.100.2
    # The neighbours are given, as ARP on a veth pair answers before rdma_cm listens, which then waits 3 s.
    ip -batch - <<IP
link add target0 address 02:00:00:00:00:01 mtu 9000 type veth peer name host0 address 02:00:00:00:00:02 mtu 9000
address add $address/24 dev target0
address add $host_address/24 dev host0
link set target0 up
link set host0 up
neighbour add $host_address lladdr 02:00:00:00:00:02 dev target0
neighbour add $address lladdr 02:00:00:00:00:01 dev host0
IP
    defer ip link delete target0
    # Before there is traffic: changing a qdisc fails the sends of that moment, and Soft-RoCE then gives
    # up the queue pair for good, be it the connection manager's.
    tc -batch - <<<$'qdisc add dev target0 clsact\nqdisc add dev host0 clsact\nqdisc replace dev lo clsact'
    for interface in all target0 host0; do
        echo 1 >"/proc/sys/net/ipv4/conf/$interface/accept_local"
        echo 0 >"/proc/sys/net/ipv4/conf/$interface/rp_filter"
    done
    new_rxe rxe_target target0
    new_rxe rxe_host host0
}

# new_rxe NAME INTERFACE
new_rxe() {
    rdma link add "$1" type rxe netdev "$2"
    defer rdma link delete "$1"
}

# drop_packets N: loses one in N between the two devices, until pass_packets.
drop_packets() {
    local action="pass random netrand drop $1"
    (($1 > 1)) || action=drop
    defer pass_packets
    if [[ $transport == tcp ]]; then
        # shellcheck disable=SC2086 # the action is words
        tc filter add dev lo ingress protocol ip u32 match ip dst 198.51.100.0/24 action gact $action
        return
    fi
    tc -batch - <<TC
filter add dev target0 ingress matchall action gact $action
filter add dev host0 ingress matchall action gact $action
TC
}

pass_packets() {
    tc -batch - <<<$'filter delete dev target0 ingress\nfilter delete dev host0 ingress\nfilter delete dev lo ingress' 2>/dev/null
}

# start_nvmet DEVICE [PORT]: the kernel's target serves it as namespace 1 of $nqn at $address.
start_nvmet() {
    local subsystem=/sys/kernel/config/nvmet/subsystems/$nqn port=/sys/kernel/config/nvmet/ports/1
    load_modules "nvmet_$transport"
    defer stop_nvmet "$nqn"
    mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
    echo 1 >"$subsystem/attr_allow_any_host"
    echo -n "$1" >"$subsystem/namespaces/1/device_path"
    echo 1 >"$subsystem/namespaces/1/enable"
    echo "$transport" >"$port/addr_trtype"
    echo ipv4 >"$port/addr_adrfam"
    echo "$address" >"$port/addr_traddr"
    echo "${2:-4420}" >"$port/addr_trsvcid"
    ln -s "$subsystem" "$port/subsystems/"
}

# stop_nvmet [NQN]
stop_nvmet() {
    local subsystem=/sys/kernel/config/nvmet/subsystems/${1:-$nqn} port=/sys/kernel/config/nvmet/ports/1
    [[ -d $subsystem ]] || return 0
    rm -f "$port/subsystems/${subsystem##*/}"
    rmdir "$port" "$subsystem/namespaces/1" "$subsystem"
}
