nvmeofd_layer(protocol
    SOURCES protocol.cpp views.cpp volume_commands.cpp
    USES control version
    FORBIDS "asio|beast")
target_link_libraries(nvmeofd_protocol PRIVATE nlohmann_json::nlohmann_json)
