# The units name the programs by absolute path, so they are written once the prefix is final: that is
# at installation, as `cmake --install --prefix` may differ from the configured one.
install(CODE "
    set(templates \"${CMAKE_CURRENT_SOURCE_DIR}\")
    set(default_config \"${CMAKE_CURRENT_SOURCE_DIR}/config.json\")
    set(bindir \"${CMAKE_INSTALL_BINDIR}\")
    set(sbindir \"${CMAKE_INSTALL_SBINDIR}\")
    include(\"${CMAKE_CURRENT_SOURCE_DIR}/InstallService.cmake\")"
    COMPONENT nvmeofd)

install(FILES ../config/config.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/nvmeofd COMPONENT nvmeofd)
install(DIRECTORY ../config/examples DESTINATION ${CMAKE_INSTALL_DATADIR}/nvmeofd COMPONENT nvmeofd)
