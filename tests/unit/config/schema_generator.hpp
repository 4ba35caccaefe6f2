#pragma once

#include <string>

namespace nvmeofd::config {

/// What config/config.schema.json must hold, from the field tables and schema_base.json.
std::string generate_schema();

}  // namespace nvmeofd::config
