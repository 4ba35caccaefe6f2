nvmeofd_layer(metrics
    SOURCES exposition.cpp text_format.cpp
    USES control
    FORBIDS "asio|beast|nlohmann")
