nvmeofd_layer(sockets
    SOURCES control_socket.cpp event_loop.cpp metrics_endpoint.cpp
    USES protocol)
