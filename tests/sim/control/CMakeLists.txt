nvmeofd_test(sim_control_test
    SOURCES administrator.cpp control_test.cpp disk_model.cpp ../../unit/daemon/rig.cpp
    LIBRARIES nvmeofd_protocol nlohmann_json::nlohmann_json PkgConfig::verbs GTest::gmock
    LABEL sim)
set_target_properties(sim_control_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# disk_model.cpp decides which of these calls fail.
target_link_options(sim_control_test PRIVATE LINKER:--wrap=fsync,--wrap=fdatasync)
