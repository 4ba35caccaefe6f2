if(NOT NVMEOFD_FUZZ)
    return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "NVMEOFD_FUZZ needs clang: set CMAKE_CXX_COMPILER=clang++")
endif()
add_custom_target(fuzzers)

# nvmeofd_fuzzer(NAME RUNS library...): the program NAME_fuzzer, and a test that gives it RUNS inputs.
function(nvmeofd_fuzzer name runs)
    add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
    target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
    set_target_properties(${name}_fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    add_dependencies(fuzzers ${name}_fuzzer)
    add_test(NAME fuzz_${name}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --fresh $<TARGET_FILE:${name}_fuzzer> -seed=1 -runs=${runs})
    set_tests_properties(fuzz_${name} PROPERTIES LABELS fuzz TIMEOUT 300)
endfunction()

nvmeofd_fuzzer(capsule 600 nvmeofd_harness)
nvmeofd_fuzzer(config 10000 nvmeofd_config)
nvmeofd_fuzzer(handshake 300 nvmeofd_harness)
nvmeofd_fuzzer(reply 3000 nvmeofd_host nvmeofd_fabric)
