nvmeofd_layer(ceph
    SOURCES image_disk.cpp loader.cpp session.cpp
    USES storage)
target_link_libraries(nvmeofd_ceph PRIVATE ${CMAKE_DL_LIBS})

option(NVMEOFD_RBD "Build the plug-in for Ceph RBD, if librbd is installed" ON)
find_path(RBD_INCLUDE_DIR rbd/librbd.h)
find_library(RBD_LIBRARY rbd)
find_library(RADOS_LIBRARY rados)
if(NOT NVMEOFD_RBD OR NOT RBD_INCLUDE_DIR OR NOT RBD_LIBRARY OR NOT RADOS_LIBRARY)
    message(STATUS "Not building the plug-in for Ceph RBD")
    return()
endif()

# loader.cpp looks for it relative to the program, in the build as in an installation.
add_library(nvmeofd_rbd MODULE plugin.cpp)
target_include_directories(nvmeofd_rbd PRIVATE ${PROJECT_SOURCE_DIR} ${RBD_INCLUDE_DIR})
target_link_libraries(nvmeofd_rbd PRIVATE ${RBD_LIBRARY} ${RADOS_LIBRARY})
set_target_properties(nvmeofd_rbd PROPERTIES
    PREFIX "" OUTPUT_NAME rbd LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/nvmeofd)
add_dependencies(nvmeofd_ceph nvmeofd_rbd)
install(TARGETS nvmeofd_rbd LIBRARY DESTINATION lib/nvmeofd COMPONENT nvmeofd-rbd)
