nvmeofd_layer(auth
    SOURCES controller_exchange.cpp crypto.cpp host_exchange.cpp key.cpp protocol.cpp tls_key.cpp tls_session.cpp
    USES core)
target_link_libraries(nvmeofd_auth PRIVATE OpenSSL::SSL OpenSSL::Crypto)
