nvmeofd_layer(metrics
    SOURCES exposition.cpp text_format.cpp
    USES control version
    FORBIDS "asio|beast|nlohmann")
