if(NOT TARGET null_nic)
    message(WARNING "Compatibility with earlier releases is not tested: that needs the null NIC")
    return()
endif()

# The lab runs the class InTheLab.
foreach(part Interface Stored Comparison)
    add_test(NAME Compatibility.${part}
        COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/compat_test.py ${PROJECT_BINARY_DIR} ${part})
    set_tests_properties(Compatibility.${part} PROPERTIES LABELS unit TIMEOUT 300)
endforeach()
