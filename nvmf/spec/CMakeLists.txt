nvmeofd_layer(spec SOURCES status.cpp tcp.cpp USES core)
target_include_directories(nvmeofd_spec SYSTEM PUBLIC ${LIBNVME_INCLUDE_DIR})
target_link_libraries(nvmeofd_spec PRIVATE PkgConfig::isal)
