nvmeofd_test(sim_seeded_test
    SOURCES changes.cpp faults.cpp scenario.cpp seeded_test.cpp statuses.cpp volume.cpp workload.cpp
    LIBRARIES nvmeofd_harness
    LABEL sim)
set_target_properties(sim_seeded_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
