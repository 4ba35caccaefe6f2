nvmeofd_test(core_test
    SOURCES core_test.cpp reactor_test.cpp spin_test.cpp write_gate_test.cpp
    LIBRARIES nvmeofd_target nvmeofd_net)
