nvmeofd_layer(core
    SOURCES address.cpp buffer_pool.cpp endpoint.cpp error.cpp interfaces.cpp log.cpp mailbox.cpp mapping.cpp
        poller.cpp random.cpp spin.cpp text.cpp tool.cpp uuid.cpp
    LIBRARIES Boost::headers fmt::fmt Threads::Threads)
target_link_libraries(nvmeofd_core PRIVATE spdlog::spdlog PkgConfig::numa)
target_compile_definitions(nvmeofd_core PUBLIC NVMEOFD_VERSION="${PROJECT_VERSION}")
