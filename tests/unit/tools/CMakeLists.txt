nvmeofd_test(tools_test SOURCES tools_test.cpp LIBRARIES nvmeofd_tools nvmeofd_fabric)
