nvmeofd_test(sim_target_test
    SOURCES
        authentication_test.cpp blocks_test.cpp controller_test.cpp isolation_test.cpp odd_hosts_test.cpp
        pressure_test.cpp rate_test.cpp reservation_test.cpp rig.cpp scale_test.cpp sharing_test.cpp
        withdrawal_test.cpp
    LIBRARIES nvmeofd_harness
    LABEL sim)
if(NOT NVMEOFD_SANITIZE)
    set_source_files_properties(scale_test.cpp PROPERTIES COMPILE_DEFINITIONS NVMEOFD_COUNT_ALLOCATIONS)
    target_link_options(sim_target_test PRIVATE LINKER:--wrap=pthread_mutex_lock,--wrap=pthread_mutex_unlock)
endif()
