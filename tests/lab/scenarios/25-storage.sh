# shellcheck shell=bash disable=SC2154
# The storage layer's unit tests that need real block devices.
suite storage
scenario storage-unit-tests 180 storage_unit_tests

suite old-kernel --kernel 6.1
scenario linux-6.1-storage 180 storage_unit_tests

storage_unit_tests() {
    local program=$bin/../tests/bin/storage_test
    [[ -x $program ]] || fail "$program is missing; run scripts/test build"
    load_modules dm_flakey
    new_ext4 "$scratch/fs" 1G
    expect_io_errors
    NVMEOFD_TEST_DEVICES=1 NVMEOFD_TEST_FOLDER=$scratch/fs \
        "$program" --gtest_brief=1 --gtest_filter='RealDevice*:Engine*:KernelThreads*:*/block_device*' >tests.log 2>&1
    matches "$(<tests.log)" 'PASSED  \] [1-9]'
    lacks "$(<tests.log)" SKIPPED
}
