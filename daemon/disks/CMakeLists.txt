nvmeofd_layer(disks
    SOURCES backends.cpp keeper.cpp record_file.cpp supervisor.cpp volume.cpp
    USES state
    FORBIDS "asio|beast|nlohmann")
