nvmeofd_layer(host
    SOURCES authentication.cpp buffer.cpp commands.cpp controller.cpp discovery.cpp failure.cpp host.cpp queue.cpp
            rdma_connection.cpp replies.cpp tcp_connection.cpp
    USES net rdma spec auth)
