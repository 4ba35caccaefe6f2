nvmeofd_layer(disks
    SOURCES backends.cpp gateway.cpp group.cpp image.cpp keeper.cpp record_file.cpp supervisor.cpp volume.cpp
    USES ceph state
    FORBIDS "asio|beast|nlohmann")
