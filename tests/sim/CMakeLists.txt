add_subdirectory(fabric)
set(libraries nvmeofd_host nvmeofd_fabric)
if(TARGET nvmeofd_transport)
    add_subdirectory(harness)
    set(libraries nvmeofd_harness)
endif()

# Every NAME_test.cpp here is the program sim_NAME_test.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
foreach(file IN LISTS tests)
    get_filename_component(name ${file} NAME_WE)
    nvmeofd_test(sim_${name} SOURCES ${file} LIBRARIES ${libraries} LABEL sim)
endforeach()
