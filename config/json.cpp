#include "config/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "config/load.hpp"
#include "config/spelling.hpp"
#include "config/values.hpp"
#include "core/error.hpp"

namespace nvmeofd::config {
namespace {

[[noreturn]] void throw_syntax_error(std::string_view text, size_t offset, std::string_view reason) {
    const std::string_view before = text.substr(0, offset);
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
    throw Error(fmt::format("line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
                            std::ranges::count_if(line, starts_character) + 1, reason));
}

/// For the word around `offset`, which is outside any string.
std::string_view bare_word_reason(std::string_view text, size_t offset) {
    constexpr std::string_view delimiters = ":,[]{}\"\r\n";
    const size_t start = text.substr(0, offset).find_last_of(delimiters) + 1;
    const std::string_view written = text.substr(start, text.find_first_of(delimiters, start) - start);
    const std::string word = folded(written);
    if (word == "true" || word == "false" || word == "null")
        return "expected true, false and null in lower case";
    if (word.starts_with("0x")) return "expected a decimal number";
    try {
        parse_size(written);
        return R"(expected a size with a unit to be in double quotes, as in "10GiB")";
    } catch (const Error&) {
        return "expected JSON here; keys and text go in straight double quotes";
    }
}

/// The library writes "CONTEXT - REASON; last read: 'SOURCE'". Only the reason is safe to show.
std::string_view syntax_reason(std::string_view message, std::string_view text, size_t offset) {
    const size_t start = message.find(" - ");
    if (start == std::string_view::npos) return "the number is too large";
    message = message.substr(0, message.find("; last read")).substr(start + 3);

    const std::string_view found = text.substr(offset, 1);
    if (message.starts_with("unexpected") && (found == "]" || found == "}") &&
        trimmed(text.substr(0, offset)).ends_with(',')) {
        return "expected no comma after the last entry";
    }
    if (message != "invalid literal") return message;
    if (found == "#") return "expected a comment to start with // or /*";
    return bare_word_reason(text, offset);
}

class TreeBuilder final : public nlohmann::json_sax<nlohmann::json> {
public:
    explicit TreeBuilder(std::string_view text) : text_(text) {}

    Json take() { return std::move(open_.front().children.at(0)); }

    bool null() override { return add(Json::Kind::null); }
    bool boolean(bool value) override { return add(Json::Kind::boolean, value ? "true" : "false"); }
    bool number_integer(int64_t value) override { return add(Json::Kind::number, std::to_string(value)); }
    bool number_unsigned(uint64_t value) override { return add(Json::Kind::number, std::to_string(value)); }
    bool number_float(double value, const std::string& written) override {
        // Some tools write every number as 4420.0 or 1e9. Beyond 2^53 that loses digits.
        const bool whole = std::abs(value) <= 0x1p53 && std::trunc(value) == value;
        return whole ? number_integer(static_cast<int64_t>(value)) : add(Json::Kind::number, written);
    }
    bool string(std::string& value) override { return add(Json::Kind::string, value); }
    bool binary(binary_t&) override { return false; }
    bool key(std::string& name) override {
        key_ = name;
        return true;
    }
    bool start_object(size_t) override { return open(Json::Kind::object); }
    bool start_array(size_t) override { return open(Json::Kind::array); }
    bool end_object() override { return close(); }
    bool end_array() override { return close(); }

    bool parse_error(size_t bytes_read, const std::string&, const nlohmann::json::exception& error) override {
        const size_t offset = std::min(bytes_read - 1, text_.size());
        throw_syntax_error(text_, offset, syntax_reason(error.what(), text_, offset));
    }

private:
    Json make(Json::Kind kind, std::string text = {}) {
        if (++values_ > max_json_values) throw Error(fmt::format("it has over {} values", max_json_values));
        return {kind, std::exchange(key_, {}), std::move(text)};
    }

    bool add(Json::Kind kind, std::string text = {}) {
        open_.back().children.push_back(make(kind, std::move(text)));
        return true;
    }

    bool open(Json::Kind kind) {
        if (open_.size() > max_nesting) throw Error(fmt::format("it nests over {} levels deep", max_nesting));
        open_.push_back(make(kind));
        return true;
    }

    bool close() {
        open_[open_.size() - 2].children.push_back(std::move(open_.back()));
        open_.pop_back();
        return true;
    }

    std::string_view text_;
    std::vector<Json> open_ = std::vector<Json>(1);
    std::string key_;
    size_t values_ = 0;
};

}  // namespace

std::string_view without_byte_order_mark(std::string_view text) {
    return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

bool is_only_comments(std::string_view text) {
    text = trimmed(without_byte_order_mark(text));
    return text.starts_with('/') && text.find('\0') == std::string_view::npos &&
           nlohmann::json::accept(fmt::format("{}\n0", text), /*ignore_comments=*/true);
}

Json parse_json(std::string_view text) {
    if (text.size() > max_file_bytes) throw Error(fmt::format("it is over {} MiB", max_file_bytes / MiB));
    text = without_byte_order_mark(text);  // it must not count as a column
    if (trimmed(text).empty()) throw Error("the file is empty; a configuration that exports nothing is {}");
    if (is_only_comments(text))
        throw Error("it has only comments; a configuration that exports nothing is {}");

    // The library would take a NUL for the end, and ignore the rest.
    if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
        throw_syntax_error(text, nul, "found a NUL byte; if the file is UTF-16, save it as UTF-8");
    }
    TreeBuilder builder(text);
    nlohmann::json::sax_parse(text, &builder, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    return builder.take();
}

}  // namespace nvmeofd::config
