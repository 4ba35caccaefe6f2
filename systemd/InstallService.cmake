# Runs at installation: see CMakeLists.txt.
cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE prefix)
cmake_path(ABSOLUTE_PATH bindir BASE_DIRECTORY "${prefix}")
cmake_path(ABSOLUTE_PATH sbindir BASE_DIRECTORY "${prefix}")

foreach(name nvmeofd.service nvmeofd-bind.service nvmeofd-volumes.service nvmeofd-volumes.socket)
    set(unit "${prefix}/lib/systemd/system/${name}")
    message(STATUS "Installing: $ENV{DESTDIR}${unit}")
    configure_file("${templates}/${name}.in" "$ENV{DESTDIR}${unit}" NO_SOURCE_PERMISSIONS @ONLY)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${unit}")
endforeach()

# The daemon reads /etc whatever the prefix, but a private installation has no business there.
# Only root may read the file, as keys can be written in it.
if(prefix MATCHES "^/usr(/local)?/?$" AND NOT EXISTS "$ENV{DESTDIR}/etc/nvmeofd/config.json")
    file(INSTALL "${default_config}" DESTINATION /etc/nvmeofd FILE_PERMISSIONS OWNER_READ OWNER_WRITE)
endif()
