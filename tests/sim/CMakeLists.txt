add_subdirectory(fabric)
add_subdirectory(harness)
add_subdirectory(seeded)

if(NVMEOFD_SANITIZE)
    add_compile_options(-O0) # the tests below take far longer to optimise than to run
endif()
add_subdirectory(control)
add_subdirectory(target)
add_custom_target(sim_tests)
add_dependencies(sim_tests sim_control_test sim_seeded_test sim_target_test)

# Every NAME_test.cpp here is the program sim_NAME_test.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
foreach(file IN LISTS tests)
    get_filename_component(name ${file} NAME_WE)
    nvmeofd_test(sim_${name} SOURCES ${file} LIBRARIES nvmeofd_harness LABEL sim)
    add_dependencies(sim_tests sim_${name})
endforeach()
