nvmeofd_test(sim_seeded_test
    SOURCES changes.cpp faults.cpp record_changes.cpp record_history.cpp scenario.cpp seeded_test.cpp statuses.cpp
            model_namespace.cpp workload.cpp
    LIBRARIES nvmeofd_harness
    LABEL sim)
set_target_properties(sim_seeded_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
