nvmeofd_test(selftest_test SOURCES selftest_test.cpp LIBRARIES nvmeofd_fabric nvmeofd_selftest GTest::gmock)
