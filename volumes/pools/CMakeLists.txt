nvmeofd_layer(pools
    SOURCES directory.cpp lvm_thin.cpp pool.cpp rbd.cpp
    USES rpc state
    FORBIDS "asio|beast")
