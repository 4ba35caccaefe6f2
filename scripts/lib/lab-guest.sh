# shellcheck shell=bash
# Runs in the lab guest: sets up Soft-RoCE, runs the command and powers off.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C
# shellcheck source=/dev/null
source /run/lab/settings
export LAB_OUT

make_host() {
    ip -batch - <<'IP'
link set lo up
link add lab0 mtu 9000 type dummy
address add 192.0.2.1/24 dev lab0
address add 192.0.2.2/24 dev lab0
link set lab0 up
IP
    rdma link add rxe0 type rxe netdev lab0
    echo nqn.2026-12.io.example:host1 >/etc/nvme/hostnqn
    echo 00000000-0000-4000-8000-000000000001 >/etc/nvme/hostid
    : >/etc/nvme/discovery.conf
    # Most code patching is over by now, so it is safer to emulate several processors.
    local cpu
    for cpu in /sys/devices/system/cpu/cpu*/online; do
        [[ ! -e $cpu ]] || echo 1 >"$cpu"
    done
}

boot_systemd() {
    mount --make-rshared /
    mkdir -p /run/systemd/system
    : >/etc/fstab
    rm -f /.dockerenv
    printf '%s\n' '[Unit]' 'Wants=dbus.socket' '[Service]' 'ExecStart=/bin/bash /run/lab/guest.sh command' \
        >/run/systemd/system/lab.service
    # At boot this unit empties /tmp, where the project or the output folder may be.
    ln -s /dev/null /run/systemd/system/systemd-tmpfiles-setup.service
    exec /lib/systemd/systemd --show-status=no --unit=lab.service
}

run_command() {
    exec </dev/null >/dev/ttyS1 2>&1
    stty -F /dev/ttyS1 raw
    ulimit -l unlimited
    : >/run/lab/started
    bash /run/lab/command
    echo $? >/run/lab/status
    stty -F /dev/ttyS1 drain raw
    echo o >/proc/sysrq-trigger
    while :; do :; done # until the power goes; by now no program can be loaded
}

if [[ ${1:-} != command ]]; then
    set -e
    make_host
    set +e
    [[ -z $LAB_SYSTEMD ]] || boot_systemd
fi
run_command
