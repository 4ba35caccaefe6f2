nvmeofd_layer(tools
    SOURCES histogram.cpp load.cpp perf.cpp probe.cpp report.cpp session.cpp stamp.cpp
    USES host config)
target_link_libraries(nvmeofd_tools PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)
