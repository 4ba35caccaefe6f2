nvmeofd_layer(target
    SOURCES
        close_reason.cpp command_task.cpp controller.cpp failures.cpp namespace.cpp poll_group.cpp queue.cpp
        resumption.cpp statistics.cpp subsystem.cpp target.cpp
        admin/admin.cpp admin/authentication.cpp admin/connect.cpp admin/discovery_log.cpp admin/events.cpp
        admin/features.cpp admin/identify.cpp admin/log_pages.cpp
        io/buffer_allocator.cpp io/data_path.cpp io/drains.cpp io/io_commands.cpp io/namespace_channels.cpp
        io/pool_memory.cpp io/probe.cpp io/throttle.cpp io/write_gate.cpp io/write_pause.cpp
        reservations/record_commands.cpp reservations/reservations.cpp
    FOLDERS admin io reservations
    USES core storage spec auth
    FORBIDS "<(infiniband|rdma|liburing|boost/asio|nlohmann)")
if(NVMEOFD_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 15)
    # With this check, clang 14 cannot assemble a coroutine.
    target_compile_options(nvmeofd_target PRIVATE -fno-sanitize=function)
endif()
