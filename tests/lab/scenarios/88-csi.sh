# shellcheck shell=bash disable=SC2034,SC2154
# The Kubernetes driver on a node. The tests are in tests/csi, and call it as kubelet would.
suite csi

prepare_csi() {
    install_packages "${csi_test_packages[@]}"
}

rdma_and_tcp='{"address": "192.0.2.1"}, {"transport": "tcp", "address": "192.0.2.1"}'
two_paths='{"name": "a", "address": "192.0.2.1"}, {"name": "b", "address": "192.0.2.2"}'
overcommitted='"max_provisioned_percent": 1000'

# serve_csi POOL: starts the server, with remote management for the driver.
serve_csi() {
    [[ -x $bin/nvmeofd-csi ]] || fail "nvmeofd-csi is not in $bin; run scripts/build -DNVMEOFD_CSI=ON"
    load_modules nvme_tcp
    ctl certificates --folder "$scratch/certificates" --server 127.0.0.1 --client kubernetes >/dev/null
    configure_pools "$1" "\"remote_management\": {\"address\": \"127.0.0.1\", \"certificates\": \"$scratch/certificates\",
                          \"clients\": [{\"name\": \"kubernetes\", \"pools\": [\"pool\"]}]}"
    start_daemon
    start_volumes
    eventually 30 says 'remote management is at' cat volumes.log
    allow_driver_connections
}

allow_driver_connections() {
    allow_kernel 'nvme_fabrics: ctrl_loss_tmo < 0 will reconnect forever'
    # The server closes the connections of a node that it fences, and all of them when it restarts.
    allow_kernel "nvme $any_controller: queue [0-9]+: receive failed: -(32|104)\$"
}

# run_csi_tests FILE [TEST...]: each line that the tests print is a command for this shell, and they wait for it.
run_csi_tests() {
    local line from to tests
    defer unmount_below "$scratch/nodes"
    coproc CSI_TESTS { exec python3 -B "$root/tests/csi/$1.py" "${@:2}" 2>>"$scratch/tests.log"; }
    tests=$CSI_TESTS_PID
    exec {from}<&"${CSI_TESTS[0]}" {to}>&"${CSI_TESTS[1]}"
    while read -r -u "$from" line; do
        eval "$line"
        [[ $line != end_step ]] || allow_driver_connections
        echo >&"$to"
    done
    wait "$tests" || fail "a test of tests/csi/$1.py has failed"
}

unmount_below() {
    local path
    while read -r _ path _; do
        [[ $path != "$1"/* ]] || umount --lazy --no-canonicalize "$path"
    done <<<"$(tac /proc/self/mounts)"
}

# csi_node LISTENERS TEST...: on a pool with reflinks.
csi_node() {
    local listeners=$1
    new_xfs_pool pool 2G
    serve_csi "$(xfs_pool pool "$overcommitted")"
    run_csi_tests node_test "${@:2}"
}

scenario csi-main-job 180 csi_node "$rdma_and_tcp" MainJob
scenario csi-contract 400 csi_node "$rdma_and_tcp" Contract
scenario csi-growth 400 csi_node "$rdma_and_tcp" Growth
scenario csi-sharing 240 csi_node "$rdma_and_tcp" Sharing
scenario csi-paths 240 csi_node "$two_paths" Paths
scenario csi-dhchap 240 csi_node "$two_paths" Keys -k test_dhchap
scenario csi-tls 240 over tls csi_node "$two_paths" Keys -k test_tls
scenario csi-failures 300 csi_node '{"address": "192.0.2.1"}' Failures
also_over tcp csi-paths csi-failures

scenario csi-thin-pool 400 csi_on_a_thin_pool
csi_on_a_thin_pool() {
    new_thin_pool pool 256
    serve_csi "$(thin_pool pool "$overcommitted")"
    run_csi_tests node_test Growth Reboot -k test_ext4 -k test_writes
}

scenario csi-formatting 240 csi_never_formats_data
csi_never_formats_data() {
    local listeners=$rdma_and_tcp sectors=$((512 * 2048))
    load_modules dm_flakey
    new_loop below 512M
    new_mapping pool "0 $sectors linear $below 0"
    mkfs.xfs -q -K /dev/mapper/pool
    mount_at "$scratch/pool" /dev/mapper/pool -t xfs
    serve_csi "$(xfs_pool pool)"
    run_csi_tests node_test Formatting
}

tier soak csi-contract csi-growth csi-sharing csi-paths csi-dhchap csi-tls csi-failures csi-thin-pool csi-formatting

# This kernel retries a connection that was refused, so the driver has to end it.
suite csi-old-kernel --kernel 6.1

prepare_csi_old_kernel() {
    run_suite_hook prepare csi
}

scenario csi-linux-6.1 400 csi_node "$rdma_and_tcp" MainJob Failures Sharing.test_a_node_gets_only_its_own_volumes
tier soak csi-linux-6.1

# The rest is for the tests to call.

# Writes still succeed, so a mkfs would too.
fail_reads_of_the_pool() {
    allow_io_errors 'nvme[0-9]+n1' 0x2 0x81 'critical medium'
    allow_kernel 'Buffer I/O error on dev nvme[0-9]+n1,' 'nvme[0-9]+n1: unable to read (partition table|RDB)'
    remap pool "0 $sectors flakey $below 0 0 1 1 error_reads"
}

# The daemon is back, and the node has connected to it, before anything activates the volume group.
reboot_the_server() {
    kill_daemon
    eventually 30 vgchange --quiet --activate n lab-pool
    start_daemon
    eventually 60 says "nqn.2026-12.io.example:node1" ctl connections --hosts
    kill_daemon
}

mend_the_pool() {
    remap pool "0 $sectors linear $below 0"
}

allow_refused_connections() {
    allow_kernel "nvme $any_controller: (Connect rejected: status 8 |rdma connection establishment failed \(-104\))" \
        "nvme $any_controller: failed to connect socket: -111"
}

allow_wrong_keys() {
    allow_kernel "nvme $any_controller: (qid 0: (auth|no key)|failed to connect queue: 0 )" \
        'queue 0: (failed to receive icresp, error -104|TLS handshake complete, error -13)$'
}

# allow_fencing HOST_NQN: it is refused when it reconnects, and its disk and filesystem then fail.
allow_fencing() {
    nqn='[^ ]+' expect_refused_host "$1"
    allow_lost_volume
}

allow_deleted_volume() {
    expect_kernel "nvme $any_controller: Connect Invalid Data Parameter, subsysnqn " \
        "nvme $any_controller: failed to connect queue: 0 ret=$((0x4182))\$"
    allow_lost_volume
}

allow_lost_volume() {
    allow_lost_disk 'nvme[0-9]+n[0-9]+'
    allow_kernel 'EXT4-fs.* nvme[0-9]+n|EXT4-fs \(nvme|JBD2: .*nvme|(Aborting journal|Buffer I/O error) on device nvme'
}

allow_unreplayed_journals() {
    allow_kernel 'EXT4-fs \(nvme[0-9]+n1\): write access unavailable, cannot proceed' \
        'XFS \(nvme[0-9]+n1\): (log mount/recovery failed: error -30|log mount failed)'
}
