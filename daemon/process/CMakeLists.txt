nvmeofd_layer(process
    SOURCES async_log.cpp connection_store.cpp resources.cpp poller_thread.cpp service_manager.cpp
        threaded_target.cpp worker_pool.cpp
    USES control
    FORBIDS "asio|beast|nlohmann")
target_link_libraries(nvmeofd_process PRIVATE PkgConfig::systemd spdlog::spdlog)
