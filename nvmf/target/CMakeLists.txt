nvmeofd_layer(target
    SOURCES
        admin.cpp attachments.cpp authentication.cpp buffer_desk.cpp catalogue.cpp connect.cpp
        controller.cpp data_path.cpp end_reason.cpp events.cpp failures.cpp features.cpp identify.cpp
        io_commands.cpp log_pages.cpp namespace.cpp queue.cpp record_commands.cpp reservations.cpp
        routine.cpp shard.cpp statistics.cpp subsystem.cpp target.cpp throttle.cpp write_gate.cpp
    USES core storage spec auth
    FORBIDS "<(infiniband|rdma|liburing|boost/asio|nlohmann)")
if(NVMEOFD_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 15)
    # With this check, clang 14 cannot assemble a coroutine.
    target_compile_options(nvmeofd_target PRIVATE -fno-sanitize=function)
endif()
