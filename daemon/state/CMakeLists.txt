nvmeofd_layer(state
    SOURCES connections_format.cpp directory.cpp drop_in_names.cpp durable_file.cpp envelope.cpp formats.cpp
            identity.cpp reconcile.cpp state.cpp volume_record.cpp
    USES core storage transport config
    FORBIDS "asio|beast")
target_link_libraries(nvmeofd_state PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::isal)
