nvmeofd_layer(protocol
    SOURCES arguments.cpp protocol.cpp views.cpp
    USES control version
    FORBIDS "asio|beast")
target_link_libraries(nvmeofd_protocol PRIVATE nlohmann_json::nlohmann_json)
