nvmeofd_layer(doctor
    SOURCES disks.cpp doctor.cpp fabric.cpp flow_control.cpp inventory.cpp kernel_target.cpp
            local_machine.cpp patience.cpp resources.cpp shell.cpp
    USES core storage rdma config)
target_link_libraries(nvmeofd_doctor PRIVATE PkgConfig::verbs PkgConfig::uring)
