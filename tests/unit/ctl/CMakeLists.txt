nvmeofd_test(ctl_test
    SOURCES client_test.cpp command_line_test.cpp doctor_test.cpp local_test.cpp messages_test.cpp
            output_test.cpp
    LIBRARIES nvmeofd_ctl PkgConfig::verbs GTest::gmock)
