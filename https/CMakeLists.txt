set(NVMEOFD_FUZZ OFF) # no fuzzer runs this layer, so it reports no coverage
nvmeofd_layer(https
    SOURCES certificates.cpp connection.cpp tls_stream.cpp
    USES core auth state)
target_link_libraries(nvmeofd_https PRIVATE OpenSSL::SSL)
