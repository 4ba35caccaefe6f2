#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace nvmeofd {

/// Text that is safe on a terminal and on one log line: control characters, bidirectional
/// overrides and bytes that are not UTF-8 become \xNN. The result is valid UTF-8.
std::string printable(std::string_view text);

/// Escapes untrusted text and puts it in double quotes.
std::string quote(std::string_view text);

/// "512 B", "4 KiB", "1.5 GiB".
std::string format_bytes(uint64_t bytes);

}  // namespace nvmeofd
