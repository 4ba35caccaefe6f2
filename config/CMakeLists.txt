nvmeofd_layer(config
    SOURCES cross_check.cpp diff.cpp edit.cpp fields.cpp import.cpp
            import_builder.cpp import_nvmet.cpp import_spdk.cpp json.cpp keys.cpp load.cpp model.cpp node.cpp
            read.cpp serialize.cpp spdk_disks.cpp spelling.cpp values.cpp volume_name.cpp
    USES core rdma spec auth
    FORBIDS "<(infiniband|rdma)/")
target_link_libraries(nvmeofd_config PRIVATE nlohmann_json::nlohmann_json)
