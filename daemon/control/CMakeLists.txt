nvmeofd_layer(control
    SOURCES async.cpp change_queue.cpp configuration.cpp draft.cpp draft_listeners.cpp export_id.cpp editor.cpp
            effects.cpp exporter.cpp exports.cpp health.cpp independence.cpp lookup.cpp maintenance.cpp
            observer.cpp plan.cpp reloader.cpp target_settings.cpp withdrawal.cpp
    USES disks transport
    FORBIDS "asio/(ip|local)|beast|nlohmann")
# Asio 1.74 does not detect that clang has standard coroutines. Recycled frames would hide misuse from ASan.
target_compile_definitions(nvmeofd_control PUBLIC
    BOOST_ASIO_HAS_CO_AWAIT BOOST_ASIO_HAS_STD_COROUTINE BOOST_ASIO_DISABLE_AWAITABLE_FRAME_RECYCLING)
# In a unity build, GCC takes each source for a header, and so objects to lambdas in coroutine frames.
target_compile_options(nvmeofd_control PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# Clang 14 cannot emit this check for coroutines that are templates.
target_compile_options(nvmeofd_control PUBLIC $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
