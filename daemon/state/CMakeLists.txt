nvmeofd_layer(state
    SOURCES directory.cpp durable_file.cpp formats.cpp identity.cpp reconcile.cpp state.cpp
    USES core storage target config
    FORBIDS "asio|beast")
target_link_libraries(nvmeofd_state PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)
