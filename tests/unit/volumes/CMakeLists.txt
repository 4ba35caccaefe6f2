add_library(volume_faults MODULE faults.cpp)
target_compile_options(volume_faults PRIVATE -fno-sanitize=all -fno-exceptions)
target_link_options(volume_faults PRIVATE -fno-sanitize=all)
set_target_properties(volume_faults PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# volume_test(NAME FILE [CLASS...]). Debian's Python has jsonschema.
function(volume_test name file)
    add_test(NAME Volumes.${name}
        COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${file} $<TARGET_FILE_DIR:nvmeofd> ${ARGN})
    set_tests_properties(Volumes.${name} PROPERTIES LABELS unit TIMEOUT 300
        ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/bench:${PROJECT_SOURCE_DIR}/tests/unit/daemon)
endfunction()

volume_test(Commands commands_test.py)
volume_test(Pools pools_test.py)
volume_test(Attachments attachments_test.py)
volume_test(Snapshots snapshots_test.py Contents)
volume_test(HungCopy snapshots_test.py Hanging)
volume_test(Records records_test.py)
volume_test(Remote remote_test.py)
volume_test(OpenApi openapi_test.py)
foreach(class Creating Pausing Changing ManyAtOnce)
    volume_test(Killed${class} crash_test.py ${class})
endforeach()
