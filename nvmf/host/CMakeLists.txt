nvmeofd_layer(host
    SOURCES authentication.cpp buffer.cpp commands.cpp connection.cpp controller.cpp discovery.cpp failure.cpp
            host.cpp queue.cpp replies.cpp
    USES rdma spec auth)
