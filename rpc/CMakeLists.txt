set(NVMEOFD_FUZZ OFF) # no fuzzer runs this layer, so it reports no coverage
nvmeofd_layer(rpc
    SOURCES arguments.cpp framing.cpp pool_report.cpp refusal.cpp unix_socket.cpp
    USES config
    FORBIDS "asio|beast")
target_link_libraries(nvmeofd_rpc PRIVATE nlohmann_json::nlohmann_json)
