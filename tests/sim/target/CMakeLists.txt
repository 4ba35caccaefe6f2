nvmeofd_test(sim_target_test
    SOURCES
        authentication_test.cpp blocks_test.cpp controller_test.cpp isolation_test.cpp odd_hosts_test.cpp
        pressure_test.cpp rate_test.cpp reservation_test.cpp rig.cpp scale_test.cpp sharing_test.cpp
        tcp_restart_test.cpp tcp_stream_test.cpp tcp_tls_test.cpp withdrawal_test.cpp write_pause_test.cpp
    LIBRARIES nvmeofd_harness
    LABEL sim)
if(NOT NVMEOFD_SANITIZE)
    set_source_files_properties(scale_test.cpp PROPERTIES COMPILE_DEFINITIONS NVMEOFD_COUNT_ALLOCATIONS)
    target_link_options(sim_target_test PRIVATE LINKER:--wrap=pthread_mutex_lock,--wrap=pthread_mutex_unlock)
endif()

# The tests of the target once more, on TCP. These are left out: they are on TCP already, take long, or are about
# RDMA's handshake, keys and devices, for which tcp_stream_test.cpp has the counterparts.
set(left_out Tcp* */Tcp* scale* Flood.* OddHostOnIwarp.* Life.ShowsLinuxWhatItRequires
    OddHost.GetsNothingBeforeConnectAndEnable OddHost.IsRefusedAnSgl* OddHost.IsToldWhatIsWrongWithItsRequest
    OddHost.LosesItsConnectionForACapsuleThatIsToo* OddHost.LosesItsConnectionForAKey* OddHost.MayOfferMore*
    Isolation.AFailedRegistration* Pressure.AListener* Pressure.CommandsGoOnWhenThePoolCannotGrow)
list(JOIN left_out : left_out)
add_test(NAME Target.OnTcp COMMAND sim_target_test --gtest_brief=1 --gtest_filter=-${left_out})
set_tests_properties(Target.OnTcp PROPERTIES LABELS sim TIMEOUT 300 ENVIRONMENT NVMEOFD_TRANSPORT=tcp)
