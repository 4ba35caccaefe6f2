set(source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
set(write_version ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DBINARY_DIR=${PROJECT_BINARY_DIR}
    -DRELEASE=${PROJECT_VERSION} -P ${PROJECT_SOURCE_DIR}/cmake/Version.cmake)
execute_process(COMMAND ${write_version} COMMAND_ERROR_IS_FATAL ANY)
add_custom_target(nvmeofd_version_from_git COMMAND ${write_version} BYPRODUCTS ${source} COMMENT "Reading the version" VERBATIM)

nvmeofd_layer(version SOURCES ${source})
add_dependencies(nvmeofd_version nvmeofd_version_from_git)
