# shellcheck shell=bash disable=SC2034,SC2154
# The installed package under systemd. The files up to 79 belong to this suite, and use its helpers.
suite service --systemd

# The long form builds the package from a git URL, in a clone that is gone before the guest boots.
prepare_service() {
    local folder=$out/packages source=(--build-dir "$bin/..")
    [[ -z $full ]] || source=(--from "file://$root")
    rm -rf "$folder"
    "$root/scripts/package" "${source[@]}" --output "$folder" >/dev/null
    # The same files under a later version, to upgrade to.
    dpkg-deb --raw-extract "$folder"/nvmeofd_*-1_*.deb "$folder/tree"
    sed -i '/^Version:/s/-1$/-2/' "$folder/tree/DEBIAN/control"
    dpkg-deb --root-owner-group -Znone --build "$folder/tree" "$folder/upgrade.deb" >/dev/null
    make_dpkg_database "$folder/dpkg" "$folder/upgrade.deb"
    link_promtool "$folder/promtool"
    "$folder/promtool" check rules "$folder/tree/usr/share/nvmeofd/alerts.yml" >/dev/null
    "$folder/promtool" test rules "$root/tests/unit/daemon/alerts_test.yml" >/dev/null
    PYTHONPATH=$root/tests/bench python3 -B "$root/tests/unit/daemon/monitoring_test.py" "$bin" "$folder/promtool" --quiet
    rm -r "$folder/tree"
}

# make_dpkg_database FOLDER PACKAGE: one that knows only what the package depends on. Under emulation,
# each run of dpkg would take many seconds to read this machine's own.
make_dpkg_database() {
    local names name
    # shellcheck disable=SC2016 # dpkg-query's own variables
    mapfile -t names < <(dpkg-query --show --showformat '${Package} ${Provides}\n' |
        grep -wFf <(dpkg-deb --field "$2" Depends | tr , '\n' | awk '{ print $1 }') | cut -d ' ' -f 1)
    mkdir -p "$1"/{info,updates}
    dpkg-query --status "${names[@]}" | sed '/^Multi-Arch:/d' >"$1/status"
    for name in "${names[@]}"; do : >"$1/info/$name.list"; done
}

# It is unpacked, as installing its package would start a Prometheus server on this machine.
link_promtool() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/nvmeofd/prometheus
    if [[ ! -x $cache/promtool ]]; then
        rm -rf "$cache" && mkdir -p "$cache"
        download_prometheus "$cache" 2>/dev/null || { update_package_lists && download_prometheus "$cache"; }
        dpkg-deb --extract "$cache"/*.deb "$cache/tree"
        mv "$cache/tree/usr/bin/promtool" "$cache/"
        rm -r "$cache/tree" "$cache"/*.deb
    fi
    ln -s "$cache/promtool" "$1"
}

download_prometheus() (
    cd "$1" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus
)

setup_service() {
    rm -f /usr/sbin/policy-rc.d # containers have one that forbids starting services
    # Each daemon-reload would spend seconds on this machine's other units.
    rm -rf /lib/systemd/system-generators/* /{etc,lib}/systemd/system/*.target.wants
    rm -rf /etc/nvmeofd /var/lib/nvmeofd
    cp -r "$LAB_OUT/packages/dpkg" /run/dpkg
    run_dpkg --install "$LAB_OUT"/packages/nvmeofd_*-1_*.deb >/run/install.log 2>&1 || ! cat /run/install.log
}

run_dpkg() {
    dpkg --admindir /run/dpkg --force-unsafe-io --force-confnew "$@"
}

# Stops the service and forgets its drop-ins and state. Make disks first, so that they go after it.
reset_service() {
    systemctl stop nvmeofd
    rm -rf /etc/nvmeofd/config.d /var/lib/nvmeofd
    echo '{}' >/etc/nvmeofd/config.json
    [[ -z ${began_at:-} ]] || return 0
    began_at=@$EPOCHREALTIME
    defer end_service "$began_at"
}

# end_service SINCE
end_service() {
    disconnect_all
    systemctl stop nvmeofd
    journalctl --unit nvmeofd --since "$1" --output short-monotonic >"$scratch/journal.log"
}

# journal [OPTION...]: what the service has logged in this scenario.
journal() {
    journalctl --sync
    journalctl --quiet --unit nvmeofd --since "$began_at" --output cat "$@"
}

# Installs what `configure` wrote.
install_config() {
    cp "$scratch/config.json" /etc/nvmeofd/config.json
}

# Starts the service afresh with what `configure` wrote, if anything.
start_service() {
    reset_service
    [[ ! -e $scratch/config.json ]] || install_config
    systemctl start nvmeofd
}

reload_service() {
    install_config
    systemctl reload nvmeofd
}

unit_property() {
    systemctl show --property "$1" --value nvmeofd
}

# override_unit LINE...: adds to the unit's [Service] section for this scenario.
override_unit() {
    mkdir -p /run/systemd/system/nvmeofd.service.d
    printf '%s\n' '[Service]' "$@" >/run/systemd/system/nvmeofd.service.d/lab.conf
    defer systemctl daemon-reload
    defer rm /run/systemd/system/nvmeofd.service.d/lab.conf
    systemctl daemon-reload
}

is_healthy() {
    nvmeofctl health >/dev/null 2>&1
}

# exits STATUS REGEX COMMAND...
exits() {
    local status=0
    output=$(trap - ERR && "${@:3}" 2>&1) || status=$?
    equals "$status" "$1" "the exit status of ${*:3}, which said '$output',"
    matches "$output" "$2"
}

# completions WORD...: what bash offers for the last word.
completions() {
    bash -c 'source /usr/share/bash-completion/bash_completion && __load_completion nvmeofctl
        COMP_WORDS=(nvmeofctl "$@") COMP_CWORD=$# COMP_LINE="nvmeofctl $*"
        COMP_POINT=${#COMP_LINE}
        _nvmeofctl nvmeofctl
        echo "${COMPREPLY[*]}"' bash "$@"
}

scenario fresh-install 90 fresh_install
fresh_install() {
    matches "$(systemctl show --property ActiveState,UnitFileState,StatusText nvmeofd)" \
        ActiveState=active UnitFileState=enabled 'StatusText=[^[:space:]]'
    matches "$(nvmeofctl status)" 'There is no listener' 'Nothing is exported'
    is_healthy
    lacks "$(rdma resource show cm_id)" LISTEN
    exits 3 'as root' setpriv --reuid 65534 --regid 65534 --clear-groups nvmeofctl status

    matches "$(systemd-analyze security --threshold 35 nvmeofd)" 'exposure level for nvmeofd.service: ([0-9.]+)'
    note "exposure ${BASH_REMATCH[1]}"
    ls /usr/share/man/man8/{nvmeofd,nvmeofctl}.8.gz /usr/share/man/man5/nvmeofd.json.5.gz \
        /usr/share/nvmeofd/{config.schema.json,alerts.yml,examples/minimal.json} /usr/share/doc/nvmeofd/operating.md
    equals "$(completions un)" 'unexport undrain unlisten'
    equals "$(completions reload --d)" --dry-run

    # A file that is refused at start-up would be refused again, so it is not retried.
    reset_service
    echo '{"listners": []}' >/etc/nvmeofd/config.json
    refused 'failed' systemctl start nvmeofd
    matches "$(systemctl show --property ActiveState,NRestarts nvmeofd)" ActiveState=failed NRestarts=0
    matches "$(journal --priority err)" listners
}

scenario sandbox 90 sandbox_allows_the_examples
sandbox_allows_the_examples() {
    local nsid key ctrl_key
    new_loop volume 16M
    mkdir -p /dev/vg0 /etc/nvmeofd/keys && ln -s "$volume" /dev/vg0/db
    defer rm -r /dev/vg0 /srv/a.img /home/b.img /etc/nvmeofd/keys
    install --owner 65534 --mode 600 /dev/null /home/b.img && truncate -s 16M /home/b.img
    key=$(new_key 0) ctrl_key=$(new_key 0 "$nqn")
    echo "$key" >/etc/nvmeofd/keys/host1
    configure "$(ns 1 block /dev/vg0/db), $(ns 2 file /srv/a.img '"size": "10GiB"'), $(ns 3 ram 16MiB),
               $(ns 4 file /home/b.img)" \
        "\"hosts\": [{\"nqn\": \"$host1\", \"dhchap_key\": {\"file\": \"/etc/nvmeofd/keys/host1\"},
                      \"dhchap_ctrl_key\": \"$ctrl_key\"}]" '"pollers": {"cpus": [1]}'
    start_service
    is_healthy # ready means serving

    attach --dhchap-secret "$key" --dhchap-ctrl-secret "$ctrl_key"
    for nsid in 1 2 3 4; do
        await_disk "$nsid"
        put "$disk" 1 "$nsid" dsync
        block_is "$disk" 1 "$nsid"
        blkdiscard --force --length 4096 "$disk"
    done
    matches "$(ls -l "/proc/$(unit_property MainPID)/fd")" io_uring
    systemctl reload nvmeofd
    equals "$(journal --priority warning)" '' 'what was logged as a warning'
    lacks "$(journal && nvmeofctl status --json && nvmeofctl config show)" DHHC
}

# Holds one thread still, as a debugger would, until its process dies.
hold_thread() {
    python3 -S -c '
import ctypes, os, sys
thread, seize, interrupt, any_child = int(sys.argv[1]), 0x4206, 0x4207, 0x40000000
libc = ctypes.CDLL(None)
assert libc.ptrace(seize, thread, None, None) == 0 and libc.ptrace(interrupt, thread, None, None) == 0
while os.WIFSTOPPED(os.waitpid(thread, any_child)[1]):
    pass' "$1"
}

# It also tries a credential, as each change to the unit takes seconds.
scenario watchdog 90 watchdog_replaces_a_wedged_poller
watchdog_replaces_a_wedged_poller() {
    local fed task poller
    new_key 0 "$host2" >"$scratch/host2.key"
    override_unit WatchdogSec=4 LimitCORE=0 "LoadCredential=host2.key:$scratch/host2.key"
    configure "$(ns 1 ram 16MiB)" \
        "\"hosts\": [{\"nqn\": \"$host1\"}, {\"nqn\": \"$host2\", \"dhchap_key\": {\"credential\": \"host2.key\"}}]"
    start_service
    nvmeofd --check # as an upgrade does, from outside the unit
    connect
    put "$disk" 0 w
    fed=$(unit_property WatchdogTimestampMonotonic)
    eventually 10 not says "^$fed\$" unit_property WatchdogTimestampMonotonic
    equals "$(unit_property NRestarts)" 0 'while it idles, the number of restarts'

    for task in "/proc/$(unit_property MainPID)/task"/*; do
        [[ $(<"$task/comm") != *poller* ]] || poller=${task##*/}
    done
    expect_reconnects
    hold_thread "$poller"
    block_is "$disk" 0 w # waits for the successor, which has the same RAM disk
    end_step
    equals "$(unit_property NRestarts)" 1 'the number of restarts'
    matches "$(journal)" 'Watchdog timeout'
}

scenario boot-order 120 everything_comes_late
everything_comes_late() {
    local late=203.0.113.1 listeners first second
    listeners="{\"address\": \"$address\"}, {\"address\": \"$late\"}"
    configure "$(ns 1 ram 16MiB), $(ns 2 block /dev/late-disk), $(ns 3 file "$scratch/mount/images/a.img")"
    start_service
    connect
    put "$disk" 0 a
    exits 1 "$late.*/dev/late-disk.*a\.img" nvmeofctl health
    matches "$(nvmeofctl status)" "$late:4420 +waiting" 'waiting for "?/dev/late-disk'
    matches "$(unit_property StatusText)" '1 of 3 namespaces online, 1 of 2 listeners' "$late"

    # The interface, its address, its RDMA device, a disk, and a mount that the sandbox must let in.
    ip link add late0 type dummy && defer ip link delete late0
    ip -batch - <<<"address add $late/24 dev late0"$'\n''link set late0 up'
    new_rxe rxe_late late0
    new_loop backing 16M && ln -s "$backing" /dev/late-disk && defer rm -f /dev/late-disk
    mount_at "$scratch/mount" tmpfs -t tmpfs
    mkdir "$scratch/mount/images" && truncate -s 16M "$scratch/mount/images/a.img"
    defer systemctl stop nvmeofd # before its disks go
    defer disconnect_all
    eventually 30 is_healthy
    address=$late discover >/dev/null
    await_disk 3 && put "$disk" 0 c
    await_disk 2 first && put "$first" 0 b

    rdma link delete rxe_late
    eventually 20 not is_healthy
    rdma link add rxe_late type rxe netdev late0
    eventually 30 is_healthy
    address=$late discover >/dev/null

    # The host reconnects while the disk is awaited: its block device stays, and its I/O waits.
    rm /dev/late-disk
    expect_reconnects
    systemctl restart nvmeofd
    await_disk 1 && block_is "$disk" 0 a
    block_is "$first" 0 b &
    nap 1
    not has_ended $!
    ln -s "$backing" /dev/late-disk
    wait $!
    end_step
    await_disk 2 second
    equals "$second" "$first" 'the block device'
}
