nvmeofd_layer(tools
    SOURCES histogram.cpp identity.cpp load.cpp perf.cpp probe.cpp report.cpp session.cpp stamp.cpp
    USES host)
target_link_libraries(nvmeofd_tools PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)
