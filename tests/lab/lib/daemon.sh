# shellcheck shell=bash disable=SC2034,SC2154
# The daemon under test. Its files are in $scratch.

nqn=nqn.2026-12.io.example:disks
address=192.0.2.1
provider=auto
two_listeners='{"name": "a", "address": "192.0.2.1"}, {"name": "b", "address": "192.0.2.2"}'
one_poller='"pollers": {"cpus": [1]}'
two_pollers='"pollers": {"cpus": [0, 1]}'

# configure NAMESPACES [SUBSYSTEM_KEYS [TOP_LEVEL_KEYS]]: one subsystem, open to any host unless
# keys are given, on $listeners or else on $address. All are pieces of JSON.
configure() {
    configure_subsystems "$(subsystem "$nqn" "$1" "${2:-}")" "${3:-}"
}

# subsystem NQN NAMESPACES [KEYS]: prints one.
subsystem() {
    echo "{\"nqn\": \"$1\", $(with_tls_keys "${3:-\"allow_any_host\": true}"), \"namespaces\": [$2]}"
}

# configure_subsystems SUBSYSTEMS [TOP_LEVEL_KEYS]
configure_subsystems() {
    local all="{\"address\": \"$address\"}" key='"address":'
    all=${listeners:-$all}
    echo "{\"listeners\": [${all//"$key"/"$listener_keys$key"}], \"rdma\": {\"provider\": \"$provider\"},
           \"subsystems\": [$1]${2:+, $2}}" >"$scratch/config.json"
}

# ns NSID TYPE PATH_OR_SIZE [KEYS]: prints a namespace.
ns() {
    local key=size
    [[ $3 != /* ]] || key=path
    echo "{\"nsid\": $1, \"type\": \"$2\", \"$key\": \"$3\"${4:+, $4}}"
}

# spawn_daemon [WRAPPER...]: starts it without waiting, as $daemon.
spawn_daemon() {
    [[ -e $scratch/daemon.pid ]] || defer end_daemon
    "$@" "$bin/nvmeofd" --config "$scratch/config.json" --state-dir "$scratch/state" \
        --socket "$scratch/control.sock" >>"$scratch/daemon.log" 2>&1 &
    daemon=$!
    echo "$daemon" >"$scratch/daemon.pid"
}

# start_daemon [WRAPPER...]: starts it, and waits until it listens.
start_daemon() {
    spawn_daemon "$@"
    eventually 30 daemon_listens
}

daemon_listens() {
    ! has_ended "$daemon" || fail "the daemon has exited"
    [[ -S $scratch/control.sock ]] && status_has state listening
}

# Stops it as systemd would, and expects a clean exit.
stop_daemon() {
    kill -TERM "$daemon"
    wait "$daemon" || fail "the daemon exited with status $?"
}

kill_daemon() {
    kill -KILL "$daemon"
    wait "$daemon" 2>/dev/null || true
}

# For cleanup, where the daemon is not our child. Hosts go first, or they would wait for it.
end_daemon() {
    local pid
    disconnect_all
    read -r pid <"$scratch/daemon.pid"
    kill -KILL "$pid" 2>/dev/null
    eventually 30 has_ended "$pid"
}

ctl() {
    "$bin/nvmeofctl" --socket "$scratch/control.sock" "$@"
}

statistics() (
    tool control "$scratch/control.sock" '{"command": "statistics"}'
)

# status_has KEY VALUE: somewhere in the daemon's status. It is much cheaper than jq.
status_has() {
    says "\"$1\": *\"?$2" ctl status --json
}

# logged REGEX: the daemon has logged such a line.
logged() {
    local line
    while IFS= read -r line; do
        [[ ! $line =~ $1 ]] || return 0
    done <"$scratch/daemon.log"
    return 1
}

# Sets resident_kib, descriptors and connections to what the daemon holds.
measure_daemon() {
    local open=("/proc/$daemon/fd"/*)
    descriptors=${#open[@]}
    [[ $(<"/proc/$daemon/status") =~ VmRSS:[[:space:]]*([0-9]+) ]] && resident_kib=${BASH_REMATCH[1]}
    count_connections
}

# Sets connections to the number of its queue pairs, or of its sockets.
count_connections() {
    local line port state inode
    connections=0
    if [[ $transport == tcp ]]; then
        # Those of port 4420 that do not listen, and that a process has open.
        while read -r _ port _ state _ _ _ _ _ inode _; do
            [[ $port != *:1144 || $state == 0A || $inode == 0 ]] || connections=$((connections + 1))
        done <<<"$(</proc/net/tcp)"
        return
    fi
    # The "pid" is that of the thread that made it.
    while read -r line; do
        if [[ $line =~ \ pid\ ([0-9]+) && -d /proc/$daemon/task/${BASH_REMATCH[1]} ]]; then
            connections=$((connections + 1))
        fi
    done <<<"$(rdma resource show qp)"
}

holds_connections() {
    count_connections
    ((connections == $1))
}
