# Debian's Python has gRPC. The lab runs node_test.py and kubelet_test.py.
set(helpers ${PROJECT_SOURCE_DIR}/tests/unit/volumes ${PROJECT_SOURCE_DIR}/tests/unit/daemon
    ${PROJECT_SOURCE_DIR}/tests/bench)
list(JOIN helpers : helpers)
foreach(part Program Volumes Publishing Snapshots Failures)
    add_test(NAME Csi.${part} COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/socket_test.py ${part})
    set_tests_properties(Csi.${part} PROPERTIES
        LABELS unit TIMEOUT 300 ENVIRONMENT "PYTHONPATH=${helpers};bin=${PROJECT_BINARY_DIR}/bin")
endforeach()
