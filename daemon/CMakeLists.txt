set(NVMEOFD_FUZZ OFF) # no fuzzer runs these layers, so they report no coverage
foreach(folder state backup disks control protocol metrics process sockets)
    add_subdirectory(${folder})
endforeach()

add_executable(nvmeofd application.cpp main.cpp startup.cpp)
target_link_libraries(nvmeofd PRIVATE nvmeofd_metrics nvmeofd_process nvmeofd_sockets CLI11::CLI11 PkgConfig::verbs)

install(TARGETS nvmeofd RUNTIME DESTINATION ${CMAKE_INSTALL_SBINDIR} COMPONENT nvmeofd)
install(FILES metrics/alerts.yml metrics/dashboard.json DESTINATION ${CMAKE_INSTALL_DATADIR}/nvmeofd COMPONENT nvmeofd)
