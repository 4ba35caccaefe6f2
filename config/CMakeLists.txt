nvmeofd_layer(config
    SOURCES configfs.cpp cross_check.cpp diff.cpp gateways.cpp import.cpp import_builder.cpp import_nvmet.cpp
            import_spdk.cpp json.cpp keys.cpp load.cpp model.cpp node.cpp read.cpp serialize.cpp
            spdk_disks.cpp spelling.cpp values.cpp
    USES core auth)
target_link_libraries(nvmeofd_config PRIVATE nlohmann_json::nlohmann_json)
