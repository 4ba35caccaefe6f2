nvmeofd_test(auth_test SOURCES exchange_test.cpp key_test.cpp tls_key_test.cpp LIBRARIES nvmeofd_auth)
