nvmeofd_layer(auth
    SOURCES controller_exchange.cpp crypto.cpp host_exchange.cpp key.cpp protocol.cpp
    USES core)
target_link_libraries(nvmeofd_auth PRIVATE OpenSSL::Crypto)
