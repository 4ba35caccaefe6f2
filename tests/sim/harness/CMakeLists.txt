add_library(nvmeofd_harness STATIC actors.cpp client.cpp commands.cpp model_disk.cpp raw_connection.cpp
    wire.cpp world.cpp)
target_link_libraries(nvmeofd_harness PUBLIC nvmeofd_transport nvmeofd_host nvmeofd_fabric)
set_target_properties(nvmeofd_harness PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# wire.cpp stands in for TCP.
foreach(call socket bind listen accept4 connect getsockname getpeername setsockopt)
    target_link_options(nvmeofd_harness INTERFACE LINKER:--wrap=${call},--undefined=__wrap_${call})
endforeach()
