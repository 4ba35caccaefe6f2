set(NVMEOFD_FUZZ OFF) # no fuzzer runs these layers, so they report no coverage
foreach(folder tools doctor selftest)
    add_subdirectory(${folder})
endforeach()

nvmeofd_layer(ctl
    SOURCES backup.cpp changes.cpp client.cpp command_line.cpp connect_lines.cpp connections.cpp local.cpp
            requests.cpp run.cpp status.cpp table.cpp top.cpp userspace.cpp volumes.cpp
    USES core config rpc https nvme state backup doctor tools selftest
    LIBRARIES nlohmann_json::nlohmann_json
    FORBIDS "asio|beast")
target_link_libraries(nvmeofd_ctl PRIVATE CLI11::CLI11)

add_executable(nvmeofctl main.cpp)
target_link_libraries(nvmeofctl PRIVATE nvmeofd_ctl PkgConfig::verbs)

install(TARGETS nvmeofctl RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT nvmeofd)
install(FILES nvmeofctl.bash RENAME nvmeofctl
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT nvmeofd)
