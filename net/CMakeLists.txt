nvmeofd_layer(net SOURCES epoll_reactor.cpp reactor.cpp ring_reactor.cpp socket.cpp USES core)
target_link_libraries(nvmeofd_net PRIVATE PkgConfig::uring)
