nvmeofd_layer(disks
    SOURCES backends.cpp gateway.cpp group.cpp state_store.cpp record_file.cpp records.cpp
            disk_manager.cpp backing_disk.cpp backing_disk_opening.cpp
    USES ceph nvme state
    FORBIDS "asio|beast|nlohmann")
