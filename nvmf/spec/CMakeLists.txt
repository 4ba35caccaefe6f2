nvmeofd_layer(spec SOURCES status.cpp USES core)
target_include_directories(nvmeofd_spec SYSTEM PUBLIC ${LIBNVME_INCLUDE_DIR})
