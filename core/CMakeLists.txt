nvmeofd_layer(core
    SOURCES buffer_pool.cpp clock.cpp error.cpp log.cpp mailbox.cpp mapping.cpp poller.cpp random.cpp
        spin.cpp text.cpp
    LIBRARIES Boost::headers fmt::fmt Threads::Threads)
target_link_libraries(nvmeofd_core PRIVATE spdlog::spdlog PkgConfig::numa)
target_compile_definitions(nvmeofd_core PUBLIC NVMEOFD_VERSION="${PROJECT_VERSION}")
