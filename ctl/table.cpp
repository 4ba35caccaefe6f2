#include "ctl/table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::ctl {

Table::Table(std::vector<std::string> headings) {
    for (std::string& heading : headings) {
        to_the_right_.push_back(heading.starts_with('>'));
        if (to_the_right_.back()) heading.erase(0, 1);
    }
    add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
    NVMEOFD_ASSERT(cells.size() == to_the_right_.size());
    for (std::string& cell : cells) cell = printable(cell);
    rows_.push_back({std::move(cells)});
}

void Table::remark(const std::string& text) {
    rows_.back().remarks.push_back(printable(text));
}

void Table::print(std::ostream& out, std::string_view indent) const {
    const auto characters = [](const std::string& text) -> size_t {
        return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
    };
    std::vector<size_t> widths(to_the_right_.size());
    for (const Row& row : rows_) {
        for (size_t column = 0; column < widths.size(); ++column) {
            widths[column] = std::max(widths[column], characters(row.cells[column]));
        }
    }
    for (const Row& row : rows_) {
        std::string line(indent);
        for (size_t column = 0; column < widths.size(); ++column) {
            const std::string& cell = row.cells[column];
            const std::string padding(widths[column] - characters(cell), ' ');
            line += to_the_right_[column] ? padding + cell : cell + padding;
            line += "  ";
        }
        out << line.erase(line.find_last_not_of(' ') + 1) << '\n';
        for (const std::string& remark : row.remarks) out << indent << "    " << remark << '\n';
    }
}

std::string format_age(double seconds) {
    const auto whole = static_cast<int64_t>(seconds);
    if (whole < 120) return fmt::format("{} s", whole);
    if (whole < 3600) return fmt::format("{} min", whole / 60);
    if (whole < 86400) return fmt::format("{} h {} min", whole / 3600, whole % 3600 / 60);
    return fmt::format("{} d {} h", whole / 86400, whole % 86400 / 3600);
}

std::string format_latency(double seconds) {
    if (seconds < 1e-3) return fmt::format("{:.0f} us", seconds * 1e6);
    return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} s", seconds);
}

std::string count_of(size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace nvmeofd::ctl
