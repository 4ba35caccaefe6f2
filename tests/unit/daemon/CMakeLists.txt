nvmeofd_test(daemon_test
    SOURCES commands_test.cpp editing_test.cpp identity_test.cpp lost_drop_ins_test.cpp metrics_test.cpp
            process_test.cpp protocol_test.cpp reload_test.cpp rig.cpp scale_test.cpp state_test.cpp
            tcp_test.cpp withdrawal_test.cpp
    LIBRARIES nvmeofd_protocol nvmeofd_metrics nvmeofd_process nlohmann_json::nlohmann_json PkgConfig::verbs
              GTest::gmock)
# Nearly all of the compiler's time would go into JSON and GoogleTest, once for each file.
set_target_properties(daemon_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# scale_test.cpp counts the calls to operator new. Replacing it would clash with the sanitizers.
target_link_options(daemon_test PRIVATE LINKER:--wrap=_Znwm)

target_sources(daemon_test PRIVATE durability_test.cpp system_calls.cpp upgrade_test.cpp backing_disk_test.cpp
    backup_test.cpp setting_test.cpp volumes_test.cpp)
# system_calls.cpp lets a test fail or delay these.
foreach(call fdatasync fsync mkdir open rename unlink write)
    target_link_options(daemon_test PRIVATE LINKER:--wrap=${call})
endforeach()

add_test(NAME Program.RunsAsAProcess
    COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/program_test.py $<TARGET_FILE:nvmeofd>)
set_tests_properties(Program.RunsAsAProcess PROPERTIES LABELS unit TIMEOUT 300)
add_test(NAME Program.ServesTcp
    COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/tcp_program_test.py $<TARGET_FILE_DIR:nvmeofd>)
set_tests_properties(Program.ServesTcp PROPERTIES
    LABELS unit TIMEOUT 300 ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/bench)
add_test(NAME Program.IsManaged
    COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/management_test.py $<TARGET_FILE_DIR:nvmeofd>)
set_tests_properties(Program.IsManaged PROPERTIES
    LABELS unit TIMEOUT 300 ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/bench)
add_test(NAME Demo.Native COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/lib/demo-native.sh $<TARGET_FILE_DIR:nvmeofd>)
set_tests_properties(Demo.Native PROPERTIES LABELS unit TIMEOUT 60)
