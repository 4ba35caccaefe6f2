nvmeofd_layer(control
    SOURCES configuration.cpp draft.cpp editor.cpp errands.cpp exports.cpp health.cpp lookup.cpp maintenance.cpp
            observer.cpp peers.cpp plan.cpp reloader.cpp survey.cpp target_settings.cpp
    USES disks transport
    FORBIDS "asio|beast|nlohmann")
