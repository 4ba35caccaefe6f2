nvmeofd_test(daemon_test
    SOURCES commands_test.cpp identity_test.cpp metrics_test.cpp process_test.cpp protocol_test.cpp
            reload_test.cpp rig.cpp scale_test.cpp state_test.cpp
    LIBRARIES nvmeofd_protocol nvmeofd_metrics nvmeofd_process nlohmann_json::nlohmann_json PkgConfig::verbs
              GTest::gmock)
# Nearly all of the compiler's time would go into JSON and GoogleTest, once for each file.
set_target_properties(daemon_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(daemon_test PRIVATE -O0)
# scale_test.cpp counts the calls to operator new. Replacing it would clash with the sanitizers.
target_link_options(daemon_test PRIVATE LINKER:--wrap=_Znwm)

add_test(NAME Program.RunsAsAProcess
    COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/program_test.py $<TARGET_FILE:nvmeofd>)
set_tests_properties(Program.RunsAsAProcess PROPERTIES LABELS unit TIMEOUT 300)
