#pragma once

#include <string>
#include <string_view>

namespace nvmeofd::doctor {

/// `text` as one word of a command that we print for someone to paste. The result is printable.
std::string shell_word(std::string_view text);

}  // namespace nvmeofd::doctor
