#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace nvmeofd::ctl {

/// Aligned columns. Every cell is made printable. No name is cut short: after a cell that is too long for its
/// column, the row goes on in the next line.
class Table {
public:
    static constexpr size_t line_width = 120;

    /// A heading that starts with '>' aligns its column to the right.
    explicit Table(std::vector<std::string> headings);

    void add(std::vector<std::string> cells);

    /// A line under the last row, which does not widen any column.
    void remark(const std::string& text);

    bool empty() const { return rows_.size() == 1; }
    void print(std::ostream& out, std::string_view indent = "") const;

private:
    struct Row {
        std::vector<std::string> cells;
        std::vector<std::string> remarks;
    };

    std::vector<size_t> widths_within(size_t room) const;

    std::vector<Row> rows_;
    std::vector<bool> to_the_right_;
};

/// "12 s", "5 min", "3 h 20 min", "2 d 4 h".
std::string format_age(double seconds);

/// "85 us", "1.25 ms", "3.00 s".
std::string format_latency(double seconds);

/// "1 host", "2 hosts".
std::string count_of(size_t count, std::string_view noun);

}  // namespace nvmeofd::ctl
