#pragma once

#include "config/model.hpp"

namespace nvmeofd::config {

/// What becomes of inline keys. A redacted one is refused when it is loaded, so that a copy can
/// never serve a host without its key.
enum class Secrets { redact, reveal };

/// Indented JSON with a final newline, which parses back to an equal Config. Defaults are left out,
/// so a Config with only listeners and subsystems makes a drop-in. Throws Error for text that is not UTF-8.
std::string serialize(const Config& config, Secrets secrets);

}  // namespace nvmeofd::config
