nvmeofd_layer(config
    SOURCES cross_check.cpp diff.cpp json.cpp keys.cpp load.cpp model.cpp node.cpp
            read.cpp serialize.cpp spelling.cpp values.cpp
    USES core auth)
target_link_libraries(nvmeofd_config PRIVATE nlohmann_json::nlohmann_json)
