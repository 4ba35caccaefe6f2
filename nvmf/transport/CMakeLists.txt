nvmeofd_layer(transport
    SOURCES
        connection_table.cpp server.cpp
        rdma/acceptor.cpp rdma/connection.cpp rdma/connection_sends.cpp rdma/device_poller.cpp
        rdma/device_poller_reap.cpp rdma/devices.cpp rdma/handshake.cpp
        rdma/listeners.cpp rdma/port_state.cpp rdma/rdma_poll_group.cpp rdma/receive_ring.cpp
        rdma/resources.cpp rdma/segments.cpp
        tcp/acceptor.cpp tcp/acceptor_restart.cpp tcp/capsule_pages.cpp tcp/connection.cpp tcp/handshake.cpp
        tcp/listeners.cpp tcp/tcp_poll_group.cpp
    FOLDERS rdma tcp
    USES net rdma target
    FORBIDS "<(liburing|boost/asio|nlohmann)")
# The data path is in this layer. Pairing its scattered stores in vector registers costs more than it saves.
target_compile_options(nvmeofd_transport PRIVATE -fno-tree-slp-vectorize)
