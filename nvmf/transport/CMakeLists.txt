nvmeofd_layer(transport
    SOURCES
        connection_table.cpp server.cpp
        rdma/acceptor.cpp rdma/connection.cpp rdma/device_poller.cpp rdma/devices.cpp rdma/handshake.cpp
        rdma/listeners.cpp rdma/port_state.cpp rdma/rdma_poll_group.cpp rdma/receive_ring.cpp
        rdma/resources.cpp rdma/segments.cpp
    FOLDERS rdma
    USES rdma target
    FORBIDS "<(liburing|boost/asio|nlohmann)")
