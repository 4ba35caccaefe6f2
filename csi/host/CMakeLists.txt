nvmeofd_layer(csi_host
    SOURCES fabric.cpp filesystem.cpp host_name.cpp keyring.cpp mounts.cpp refusals.cpp
    USES auth rpc storage
    FORBIDS "grpc|nlohmann")
target_link_libraries(nvmeofd_csi_host PRIVATE PkgConfig::blkid PkgConfig::mount)
