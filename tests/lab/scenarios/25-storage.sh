# shellcheck shell=bash disable=SC2154
# The storage layer's unit tests that need real block devices, and what only the whole daemon shows of it.
suite storage
scenario storage-unit-tests 180 storage_unit_tests
scenario kernel-threads 60 kernel_threads_follow_the_disks

suite old-kernel --kernel 6.1
scenario linux-6.1-storage 180 storage_unit_tests
scenario linux-6.1-kernel-threads 60 kernel_threads_follow_the_disks

storage_unit_tests() {
    local program=$bin/../tests/bin/storage_test
    [[ -x $program ]] || fail "$program is missing; run scripts/test build"
    load_modules dm_flakey
    new_ext4 "$scratch/fs" 1G
    NVMEOFD_TEST_DEVICES=1 NVMEOFD_TEST_FOLDER=$scratch/fs \
        "$program" --gtest_brief=1 --gtest_filter='RealDevice*:Engine*:KernelThreads*:*/block_device*' >tests.log 2>&1
    matches "$(<tests.log)" 'PASSED  \] [1-9]'
    lacks "$(<tests.log)" SKIPPED
}

kernel_threads_follow_the_disks() {
    local second
    new_ext4 "$scratch/fs" 64M
    truncate -s 16M "$scratch/fs/disk"
    configure "$(ns 1 file "$scratch/fs/disk")" '' "$one_poller"
    start_daemon
    connect
    dd if="$disk" of=/dev/null bs=4k count=8 iflag=direct status=none
    kernel_threads_run_on 1

    load_modules brd # its disks copy on the thread that starts a transfer
    configure "$(ns 1 file "$scratch/fs/disk"), $(ns 2 block /dev/ram0)" '' "$one_poller"
    ctl reload
    await_disk 2 second
    dd if="$second" of=/dev/null bs=4k count=8 iflag=direct status=none
    eventually 20 kernel_threads_run_on 0
}

kernel_threads_run_on() {
    local found
    found=$(grep -hs -A 60 '^Name:.iou-wrk-' "/proc/$daemon"/task/*/status |
        awk '$1 == "Cpus_allowed_list:" { print $2 }' | sort -u)
    echo "io_uring's threads may run on: $found"
    [[ $found == "$1" ]]
}
