find_package(GTest REQUIRED)
include(GoogleTest)

# nvmeofd_test(NAME SOURCES file... LIBRARIES target... [LABEL label]): one GoogleTest program.
function(nvmeofd_test name)
    cmake_parse_arguments(PARSE_ARGV 1 test "" "LABEL" "SOURCES;LIBRARIES")
    if(NOT test_LABEL)
        set(test_LABEL unit)
    endif()
    add_executable(${name} ${test_SOURCES})
    target_link_libraries(${name} PRIVATE ${test_LIBRARIES} GTest::gtest_main)
    target_compile_definitions(${name} PRIVATE NVMEOFD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES LABELS ${test_LABEL} TIMEOUT 300)
endfunction()

foreach(folder unit/core sim fuzz bench)
    add_subdirectory(${folder})
endforeach()

add_compile_options(-O0) # the tests below take far longer to optimise than to run
foreach(folder unit/storage unit/auth unit/config unit/daemon unit/ctl unit/tools unit/selftest unit/volumes ceph compat)
    add_subdirectory(${folder})
endforeach()
if(NVMEOFD_CSI)
    add_subdirectory(csi)
endif()
