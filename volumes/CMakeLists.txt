set(NVMEOFD_FUZZ OFF) # no fuzzer runs these layers, so they report no coverage
add_subdirectory(pools)

nvmeofd_layer(volumes
    SOURCES acceptor.cpp attachments.cpp catalog.cpp daemon_client.cpp local_server.cpp managed_pool.cpp
            pool_set.cpp protocol.cpp provisioner.cpp recovery.cpp remote_server.cpp service.cpp snapshots.cpp
            views.cpp
    USES https pools rpc state
    LIBRARIES nlohmann_json::nlohmann_json
    FORBIDS "asio|beast")

add_executable(nvmeofd-volumes main.cpp)
target_link_libraries(nvmeofd-volumes PRIVATE nvmeofd_volumes nvmeofd_version CLI11::CLI11 PkgConfig::systemd)
# The layers below name the verbs libraries, which this program never calls.
target_link_options(nvmeofd-volumes PRIVATE LINKER:--as-needed)

install(TARGETS nvmeofd-volumes RUNTIME DESTINATION ${CMAKE_INSTALL_SBINDIR} COMPONENT nvmeofd)
install(FILES openapi.json DESTINATION ${CMAKE_INSTALL_DATADIR}/nvmeofd COMPONENT nvmeofd)
