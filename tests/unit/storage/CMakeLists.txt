nvmeofd_test(storage_test
    SOURCES alignment_test.cpp batch_test.cpp block_device_test.cpp contract_test.cpp engine_test.cpp failure_test.cpp
            kernel_threads_test.cpp memory_test.cpp model_ssd.cpp nvme_test.cpp open_test.cpp place_test.cpp
            polling_test.cpp rig.cpp sysfs_test.cpp
    LIBRARIES nvmeofd_nvme)
# /tmp may be tmpfs, which has no direct I/O.
target_compile_definitions(storage_test PRIVATE NVMEOFD_SCRATCH_DIR="${CMAKE_CURRENT_BINARY_DIR}")
