nvmeofd_layer(transport
    SOURCES
        acceptor.cpp connection.cpp devices.cpp handshake.cpp history.cpp listeners.cpp reactor.cpp
        receive_ring.cpp server.cpp station.cpp supplies.cpp
    USES rdma target
    FORBIDS "<(liburing|boost/asio|nlohmann)")
