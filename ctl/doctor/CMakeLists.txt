nvmeofd_layer(doctor
    SOURCES claims.cpp disks.cpp doctor.cpp fabric.cpp flow_control.cpp inventory.cpp
            kernel_target.cpp local_machine.cpp resources.cpp subprocess.cpp signatures.cpp
            tcp.cpp thin_pools.cpp
    USES core storage nvme rdma config)
target_link_libraries(nvmeofd_doctor PRIVATE PkgConfig::verbs PkgConfig::uring PkgConfig::blkid)
