nvmeofd_layer(selftest
    SOURCES checks.cpp child.cpp ports.cpp private_target.cpp report.cpp selftest.cpp supervisor.cpp
    USES tools doctor version
    LIBRARIES nlohmann_json::nlohmann_json)
file(RELATIVE_PATH bin_to_sbin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_SBINDIR})
target_compile_definitions(nvmeofd_selftest PRIVATE NVMEOFD_BIN_TO_SBIN="${bin_to_sbin}")
