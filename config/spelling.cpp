#include "config/spelling.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/error.hpp"
#include "nvmf/auth/key.hpp"

namespace nvmeofd::config {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : from) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column < row.size(); ++column) {
            const size_t replaced = diagonal + (letter != to[column - 1]);
            diagonal = row[column];
            row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
        }
    }
    return row.back();
}

/// The checksum inside a secret tells it from a path of the same length.
bool is_bare_secret(std::string_view base64) {
    if (base64.size() != 48 && base64.size() != 72 && base64.size() != 92) return false;
    try {
        auth::Key::parse("DHHC-1:00:" + std::string(base64));
        return true;
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

std::string_view trimmed(std::string_view text) {
    constexpr std::string_view blank = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
    return text.substr(0, text.find_last_not_of(blank) + 1);
}

std::string folded(std::string_view text) {
    std::string result(trimmed(text));
    for (char& letter : result) {
        if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
        if (letter == '-' || letter == ' ') letter = '_';
    }
    return result;
}

std::string_view likely_meant(std::string_view text, std::span<const std::string_view> candidates) {
    constexpr size_t longest_compared = 128;
    const std::string given = folded(text.substr(0, longest_compared));
    std::string_view best;
    size_t best_distance = SIZE_MAX;
    for (const std::string_view candidate : candidates) {
        const std::string known = folded(candidate);
        const size_t distance = edit_distance(given, known);
        const bool overlaps = given.size() >= 3 && (known.find(given) != std::string::npos ||
                                                    given.find(known) != std::string::npos);
        const bool close = distance <= std::max<size_t>(2, known.size() / 3) && distance < given.size();
        if ((overlaps || close) && distance < best_distance) {
            best = candidate;
            best_distance = distance;
        }
    }
    return best;
}

bool resembles_key(std::string_view text) {
    const std::string lower = folded(text);
    if (lower.find("dhhc_1:") != std::string::npos || lower.find("nvmetlskey_1:") != std::string::npos)
        return true;
    constexpr std::string_view base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
    while (!text.empty()) {
        const std::string_view run = text.substr(0, text.find_first_not_of(base64));
        if (is_bare_secret(run)) return true;
        text.remove_prefix(std::min(run.size() + 1, text.size()));
    }
    return false;
}

std::string_view shown_name(std::string_view name) {
    // The shortest key is 48 characters of base64, so even one without its prefix is held back.
    return name.size() <= 40 && !resembles_key(name) ? name : "(name not shown)";
}

}  // namespace nvmeofd::config
