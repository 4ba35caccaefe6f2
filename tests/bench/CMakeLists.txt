find_path(VALGRIND_INCLUDE_DIR valgrind/callgrind.h)
if(NOT VALGRIND_INCLUDE_DIR)
    message(WARNING "The benchmarks are not built: they need valgrind's headers")
    return()
endif()

# nic_stand_in(NAME SOURCE...): a library to preload, from the folder NAME and the host that they all share.
# NAME_objects is the same for linking. These and the bare loop are optimised in every kind of build, as they are the
# yardstick.
function(nic_stand_in name)
    list(TRANSFORM ARGN PREPEND ${name}/)
    add_library(${name}_objects OBJECT host/ledger.cpp host/measurement.cpp host/queue.cpp ${ARGN})
    target_include_directories(${name}_objects PRIVATE ${PROJECT_SOURCE_DIR} ${VALGRIND_INCLUDE_DIR} ${verbs_INCLUDE_DIRS})
    target_compile_options(${name}_objects PRIVATE -O2 -fPIC -fno-semantic-interposition)
    target_link_libraries(${name}_objects PUBLIC Threads::Threads)

    set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${name}/exports.map)
    add_library(${name} MODULE)
    target_link_libraries(${name} PRIVATE ${name}_objects)
    target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:-z,now)
    set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports})
endfunction()

nic_stand_in(null_nic cm.cpp device.cpp host.cpp verbs.cpp)

nic_stand_in(soft_connectx
    card.cpp completion_queue.cpp connection_manager.cpp device_file.cpp event_file.cpp host.cpp queue_pair.cpp
    stepping.cpp uverbs.cpp)
target_compile_definitions(soft_connectx_objects
    PRIVATE SOFT_CONNECTX_SYSFS="${CMAKE_CURRENT_SOURCE_DIR}/soft_connectx/sysfs")
# Fortifying would define open() inline. A sanitizer cannot see how libmlx5 orders its accesses with the card's,
# and its own start calls functions that this library takes over. When callgrind starts within a function that
# ends in a jump, it goes on counting the caller as that function.
target_compile_options(soft_connectx_objects PRIVATE -U_FORTIFY_SOURCE -fno-sanitize=all -fno-optimize-sibling-calls)
target_link_libraries(soft_connectx PRIVATE ibverbs)

nvmeofd_test(direct_rings_test
    SOURCES direct_rings/direct_rings_test.cpp direct_rings/sequence.cpp
    LIBRARIES nvmeofd_rdma soft_connectx_objects PkgConfig::verbs)
target_include_directories(direct_rings_test SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIR})

add_executable(bare_loop bare_loop.cpp)
target_include_directories(bare_loop PRIVATE ${LIBNVME_INCLUDE_DIR})
target_compile_options(bare_loop PRIVATE -O2)
target_link_libraries(bare_loop PRIVATE PkgConfig::verbs)

add_executable(bare_socket_loop bare_socket_loop.cpp)
target_include_directories(bare_socket_loop PRIVATE ${PROJECT_SOURCE_DIR} ${LIBNVME_INCLUDE_DIR})
target_compile_options(bare_socket_loop PRIVATE -O2)

add_library(socket_meter MODULE socket_meter.cpp)
target_include_directories(socket_meter PRIVATE ${VALGRIND_INCLUDE_DIR})
target_compile_options(socket_meter PRIVATE -O2)

set_target_properties(null_nic soft_connectx bare_loop bare_socket_loop socket_meter PROPERTIES
    PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(case Providers Stopping Removal MainJob)
    add_test(NAME ConnectX.${case}
        COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/connectx_test.py ${PROJECT_BINARY_DIR} ${case})
    set_tests_properties(ConnectX.${case} PROPERTIES LABELS connectx TIMEOUT 300)
endforeach()
add_test(NAME ConnectX.ChangesUnderLoad
    COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/changes_test.py ${PROJECT_BINARY_DIR})
set_tests_properties(ConnectX.ChangesUnderLoad PROPERTIES LABELS connectx TIMEOUT 300)
