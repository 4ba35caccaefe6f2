if(NOT TARGET nvmeofd_rbd)
    message(WARNING "NOT RUN: the Ceph tests, as the plug-in for Ceph RBD is not being built")
    return()
endif()

add_executable(ceph_gateway gateway_program.cpp)
target_link_libraries(ceph_gateway PRIVATE nvmeofd_harness nvmeofd_process nvmeofd_protocol)

add_executable(ceph_test backend_test.cpp gateway_test.cpp rig.cpp ../unit/storage/rig.cpp)
target_link_libraries(ceph_test PRIVATE nvmeofd_disks nvmeofd_harness GTest::gtest_main)
target_compile_definitions(ceph_test PRIVATE NVMEOFD_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
    NVMEOFD_SCRATCH_DIR="${CMAKE_CURRENT_BINARY_DIR}" NVMEOFD_GATEWAY_PROGRAM="$<TARGET_FILE:ceph_gateway>")
add_dependencies(ceph_test ceph_gateway)

# Programs look for the plug-in in ../lib.
set_target_properties(ceph_gateway ceph_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
file(CREATE_LINK ../lib ${PROJECT_BINARY_DIR}/tests/lib SYMBOLIC)

# One test to CTest, as they share a cluster, and some stop its OSD. scripts/soak runs those left out.
add_test(NAME Ceph COMMAND ${PROJECT_SOURCE_DIR}/scripts/ceph run $<TARGET_FILE:ceph_test>
    --gtest_filter=-ThreeOsds.*)
set_tests_properties(Ceph PROPERTIES LABELS ceph TIMEOUT 600 COST 100)

# It has a cluster of its own, as it requires an empty pool at the end.
add_test(NAME Ceph.Volumes COMMAND ${PROJECT_SOURCE_DIR}/scripts/ceph run
    python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/volumes_test.py $<TARGET_FILE_DIR:nvmeofd>)
set(units ${PROJECT_SOURCE_DIR}/tests/unit)
set_tests_properties(Ceph.Volumes PROPERTIES LABELS ceph TIMEOUT 300 COST 30
    ENVIRONMENT PYTHONPATH=${units}/volumes:${units}/daemon:${PROJECT_SOURCE_DIR}/tests/bench)
