nvmeofd_layer(backup
    SOURCES backup.cpp denials.cpp formats.cpp restore_files.cpp restore_state.cpp restore_volumes.cpp
            saved_configuration.cpp
    USES state
    FORBIDS "asio|beast")
target_link_libraries(nvmeofd_backup PRIVATE nlohmann_json::nlohmann_json)
