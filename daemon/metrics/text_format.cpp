#include "daemon/metrics/text_format.hpp"

#include "core/text.hpp"

namespace nvmeofd::metrics {
namespace {

std::string escape_each(std::string_view text, std::string_view special) {
    std::string escaped;
    for (const char character : text) {
        if (special.find(character) != std::string_view::npos) escaped += '\\';
        escaped += character;
    }
    return escaped;
}

}  // namespace

std::string label(std::string_view name, std::string_view value) {
    // The inner escape keeps a literal \x0a apart from a newline; two equal series would spoil the page.
    return fmt::format("{}=\"{}\"", name, escape_each(printable(escape_each(value, "\\")), "\\\""));
}

void Page::family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = fmt::format("nvmeofd_{}", name);
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
}

}  // namespace nvmeofd::metrics
