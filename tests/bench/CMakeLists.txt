find_path(VALGRIND_INCLUDE_DIR valgrind/callgrind.h)
if(NOT VALGRIND_INCLUDE_DIR)
    message(WARNING "The benchmarks are not built: they need valgrind's headers")
    return()
endif()

# Both are optimised in every kind of build, as they are the yardstick.
add_library(null_nic MODULE
    null_nic/cm.cpp null_nic/device.cpp null_nic/host.cpp null_nic/measurement.cpp null_nic/verbs.cpp)
target_include_directories(null_nic PRIVATE ${PROJECT_SOURCE_DIR} ${VALGRIND_INCLUDE_DIR} ${verbs_INCLUDE_DIRS})
target_compile_options(null_nic PRIVATE -O2 -fno-semantic-interposition)
target_link_libraries(null_nic PRIVATE Threads::Threads)

add_executable(bare_loop bare_loop.cpp)
target_include_directories(bare_loop PRIVATE ${LIBNVME_INCLUDE_DIR})
target_compile_options(bare_loop PRIVATE -O2)
target_link_libraries(bare_loop PRIVATE PkgConfig::verbs)

set_target_properties(null_nic bare_loop PROPERTIES
    PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
