nvmeofd_layer(control
    SOURCES async.cpp backups.cpp change_queue.cpp configuration.cpp draft.cpp draft_listeners.cpp draft_settings.cpp
            export_id.cpp editor.cpp effects.cpp exporter.cpp exports.cpp file_check.cpp health.cpp
            independence.cpp last_good.cpp lookup.cpp losses.cpp maintenance.cpp maintenance_all.cpp observer.cpp
            paths.cpp plan.cpp pool_reports.cpp reloader.cpp setter.cpp target_settings.cpp volume_exports.cpp
            withdrawal.cpp write_pauses.cpp
    USES backup disks rpc transport
    FORBIDS "asio/(ip|local)|beast|nlohmann")
# Asio 1.74 does not detect that clang has standard coroutines. Recycled frames would hide misuse from ASan.
target_compile_definitions(nvmeofd_control PUBLIC
    BOOST_ASIO_HAS_CO_AWAIT BOOST_ASIO_HAS_STD_COROUTINE BOOST_ASIO_DISABLE_AWAITABLE_FRAME_RECYCLING)
# In a unity build, GCC takes each source for a header, and so objects to lambdas in coroutine frames.
target_compile_options(nvmeofd_control PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# Clang 14 cannot emit this check for coroutines that are templates.
target_compile_options(nvmeofd_control PUBLIC $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
