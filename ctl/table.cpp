#include "ctl/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::ctl {
namespace {

constexpr size_t gap = 2;

bool starts_character(char byte) {
    return (byte & 0xc0) != 0x80;
}

size_t characters(std::string_view text) {
    return std::ranges::count_if(text, starts_character);
}

/// Breaks at a space, and within a word only if that is longer than a line.
void print_wrapped(std::ostream& out, std::string line, const std::string& indent) {
    while (characters(line) > Table::line_width) {
        size_t end = 0;
        for (size_t count = 0; (count += starts_character(line[end])) <= Table::line_width;) ++end;
        const size_t space = line.rfind(' ', end);
        const bool has_space =
            space != std::string::npos && space > std::max(indent.size(), line.find_first_not_of(' '));
        out << line.substr(0, has_space ? space : end) << '\n';
        line.replace(0, has_space ? space + 1 : end, indent);
    }
    out << line << '\n';
}

}  // namespace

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

/// Narrows the widest column of text to its next shorter cell, until all fit.
std::vector<size_t> Table::widths_within(size_t room) const {
    std::vector<std::set<size_t>> lengths(to_the_right_.size());
    for (size_t column = 0; column < lengths.size(); ++column) {
        const size_t heading = characters(rows_.front().cells[column]);
        for (const Row& row : rows_) lengths[column].insert(std::max(heading, characters(row.cells[column])));
    }
    for (;;) {
        std::vector<size_t> widths;
        std::optional<size_t> widest;
        for (size_t column = 0; column < lengths.size(); ++column) {
            widths.push_back(*lengths[column].rbegin());
            const bool can_shrink = !to_the_right_[column] && lengths[column].size() > 1;
            if (can_shrink && (!widest || widths[column] > widths[*widest])) widest = column;
        }
        if (!widest || std::accumulate(widths.begin(), widths.end(), gap * (widths.size() - 1)) <= room)
            return widths;
        lengths[*widest].erase(widths[*widest]);
    }
}

void Table::print(std::ostream& out, std::string_view indent) const {
    const std::vector<size_t> widths = widths_within(line_width - indent.size());
    const std::string deeper = std::string(indent) + "    ";
    for (const Row& row : rows_) {
        std::string line;
        size_t start = indent.size();
        for (size_t column = 0; column < widths.size(); start += widths[column++] + gap) {
            const std::string& cell = row.cells[column];
            if (cell.empty()) continue;
            const size_t length = characters(cell);
            size_t place = to_the_right_[column] ? start + widths[column] - length : start;
            if (column && place + length > line_width) place = deeper.size();
            if (!line.empty() && characters(line) + gap > place)
                print_wrapped(out, std::exchange(line, {}), deeper);
            line.append(place - characters(line), ' ').append(cell);
        }
        print_wrapped(out, line, deeper);
        for (const std::string& remark : row.remarks) print_wrapped(out, deeper + remark, deeper);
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
