#pragma once

#include "config/field_table.hpp"

namespace nvmeofd::config {

extern const FieldTable<Listener> listener_table;
extern const FieldTable<Host> host_table;
extern const FieldTable<Namespace> namespace_table;
extern const FieldTable<Subsystem> subsystem_table;
extern const FieldTable<Pollers> pollers_table;
extern const FieldTable<Rdma> rdma_table;
extern const FieldTable<Config> config_table;

}  // namespace nvmeofd::config
