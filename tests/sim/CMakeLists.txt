add_subdirectory(fabric)

# Every NAME_test.cpp here is the program sim_NAME_test.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
foreach(file IN LISTS tests)
    get_filename_component(name ${file} NAME_WE)
    nvmeofd_test(sim_${name} SOURCES ${file} LIBRARIES nvmeofd_rdma nvmeofd_fabric LABEL sim)
endforeach()
