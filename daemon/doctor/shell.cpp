#include "daemon/doctor/shell.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace nvmeofd::doctor {

std::string shell_word(std::string_view text) {
    const auto plain = [](unsigned char character) {
        return std::isalnum(character) ||
               std::string_view("%+,-./:@_").find(character) != std::string_view::npos;
    };
    if (!text.empty() && std::all_of(text.begin(), text.end(), plain)) return std::string(text);

    // Inside $'...', the shell turns printable()'s \xNN back into the byte.
    const bool needs_escapes = printable(text) != text;
    std::string inner;
    for (const char character : text) {
        if (character == '\'') {
            inner += needs_escapes ? "\\'" : "'\\''";
        } else if (character == '\\' && needs_escapes) {
            inner += "\\\\";
        } else {
            inner += character;
        }
    }
    return (needs_escapes ? "$'" : "'") + printable(inner) + "'";
}

}  // namespace nvmeofd::doctor
