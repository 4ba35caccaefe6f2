# shellcheck shell=bash disable=SC2034,SC2154
# nvmeofctl selftest, on Soft-RoCE.
suite selftest

scenario selftest-beside-a-daemon 180 selftest_beside_a_daemon
scenario selftest-names-the-cause 180 selftest_names_the_cause

# spawn_selftest [OPTION...]: starts it as $selftest, with its folder in $scratch/tmp.
spawn_selftest() {
    mkdir -p tmp
    TMPDIR=$scratch/tmp "$bin/nvmeofctl" selftest "$@" >report 2>&1 &
    selftest=$!
    defer kill_quietly "$selftest"
}

# Sets $private to the process of the first private target, and $private_files to its folder.
await_private_target() {
    eventually 30 compgen -G 'tmp/*/1/socket' >/dev/null
    private_files=$(echo tmp/*/1)
    eventually 30 says '"pid": *([0-9]+)' "$bin/nvmeofctl" --socket "$private_files/socket" status --json
    private=${BASH_REMATCH[1]}
}

# selftest_ends STATUS [REGEX...]: with such a report, and leaves no file and no private target behind.
selftest_ends() {
    local status=0
    wait "$selftest" || status=$?
    equals "$status" "$1" "the exit status after '$(<report)'"
    matches "$(<report)" "${@:2}"
    equals "$(echo tmp/*)" 'tmp/*' 'what it left behind'
    [[ -z ${private:-} ]] || has_ended "$private" || fail "the private target is still running"
}

selftest_beside_a_daemon() {
    local id files
    configure "$(ns 1 ram 4MiB)"
    start_daemon
    connect
    put "$disk" 0 a
    id=$(controller_id)
    files=$(stat -c '%n %s %y' config.json state/* daemon.log)

    spawn_selftest --duration 0.1 --json
    await_private_target
    # The machine's own NQN is a stranger there too.
    [[ $(<"$private_files/config.json") =~ \"port\":([0-9]+).*\"subsystems\":..\"nqn\":\"([^\"]+) ]]
    refused 'FAILED +fabrics_connect' ctl probe "$address:${BASH_REMATCH[1]}" --nqn "${BASH_REMATCH[2]}"
    selftest_ends 0
    json_holds "$(<report)" '.ok and (.rdma_core | test("^[0-9]")) and (.ports | length == 1) and (.ports[0] |
        .device == "rxe0" and .driver == "rxe" and .address == "192.0.2.1" and
        (.providers | map(.provider) == ["verbs", "verbs_ex"] and all(.iops > 0 and .latency_us.p50 > 0 and
            (.checks | map(select(.result == "ok").check) == ["start", "connect", "admission", "sizes",
                "wrap_around", "disconnects", "sleep", "speed", "stop"]))))'

    equals "$(stat -c '%n %s %y' config.json state/* daemon.log)" "$files" "the daemon's files"
    equals "$(controller_id)" "$id" "the host's controller"
    block_is "$disk" 0 a
}

selftest_names_the_cause() {
    local memory
    spawn_selftest --address 192.0.2.99
    selftest_ends 1 'FAILED: .*no interface of this machine has the address 192.0.2.99'

    spawn_selftest --provider mlx5_dv --timeout 2
    selftest_ends 1 'FAILED: rxe0 port 1, mlx5_dv, start: .*needs an mlx5 device'

    # Its RAM disks lose their data, again and again.
    spawn_selftest --address 192.0.2.2 --provider verbs
    await_private_target
    mapfile -t memory < <(find "/proc/$private/fd" -lname '/memfd:*')
    holds "${#memory[@]} >= 2" 'the number of RAM disks'
    (tool scribble 60 "${memory[@]}") &
    defer kill_quietly $!
    selftest_ends 1 'rxe0 port 1, 192.0.2.2: RoCE' 'driver rxe' 'FAILED +verbs +[a-z_]+ +verification failed'
    kill_quietly $!

    spawn_selftest --provider verbs --duration 60
    await_private_target
    eventually 30 says 'ok +verbs +admission' cat report
    kill -KILL "$private"
    selftest_ends 1 'FAILED: rxe0 port 1, verbs, sizes: the target was killed by SIGKILL'

    spawn_selftest --provider verbs --duration 60
    await_private_target
    kill -TERM "$selftest"
    selftest_ends 1 'FAILED: rxe0 port 1, verbs, [a-z]+: interrupted by SIGTERM'

    spawn_selftest --provider verbs --duration 60
    await_private_target
    kill -KILL "$selftest"
    eventually 10 has_ended "$private"
}
