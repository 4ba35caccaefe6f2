#include "config/values.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <net/if.h>

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <charconv>

#include "config/spelling.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view unit_letters = "kmgtp";
constexpr size_t max_nqn_bytes = 223;

/// In the order of their enumerators, the first of which has the value `first`.
struct Keywords {
    std::vector<std::string_view> words;
    size_t first = 0;
};

Keywords keywords_of(NamespaceType) {
    return {{"block", "file", "ram", "null", "rbd"}};
}
Keywords keywords_of(AnaState) {
    return {{"optimized", "non-optimized", "inaccessible", "persistent-loss"}};
}
Keywords keywords_of(Provider) {
    return {{"auto", "verbs", "mlx5_dv", "verbs_ex"}};
}
Keywords keywords_of(auth::Hash) {
    return {{"sha256", "sha384", "sha512"}, 1};
}
Keywords keywords_of(auth::Group) {
    return {{"null", "ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144", "ffdhe8192"}};
}
Keywords keywords_of(log::Level) {
    return {{"debug", "info", "warning", "error"}};
}

std::string_view take_digits(std::string_view& text) {
    const std::string_view digits = text.substr(0, text.find_first_not_of(decimal_digits));
    text.remove_prefix(digits.size());
    return digits;
}

/// 0 for what is no unit.
uint64_t unit_bytes(const std::string& unit) {
    if (unit.empty() || unit == "b") return 1;
    const size_t power = unit_letters.find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string_view::npos || !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) {
        return 0;
    }
    uint64_t bytes = 1;
    for (size_t step = 0; step <= power; ++step) bytes *= rest == "b" ? 1000 : 1024;
    return bytes;
}

template <class Identifier>
Identifier parse_hex(std::string_view text) {
    std::string digits(trimmed(text));
    if (folded(digits).starts_with("0x")) digits.erase(0, 2);
    std::erase_if(digits, [](char letter) { return letter == '-' || letter == ':'; });
    Identifier bytes{};
    if (digits.size() != 2 * bytes.size() ||
        digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
        throw Error(fmt::format("expected {} hexadecimal digits, with or without dashes", 2 * bytes.size()));
    }
    boost::algorithm::unhex(digits, bytes.begin());
    return bytes;
}

void check_scope(bool link_local, std::string_view scope) {
    if (!link_local && !scope.empty()) throw Error("only a link-local IPv6 address takes a %scope");
    if (link_local && (scope.size() < 2 || scope.size() > IF_NAMESIZE || printable(scope) != scope ||
                       scope.find_first_of(" /:%[]", 1) != std::string_view::npos)) {
        throw Error("expected a link-local address to name its interface, as in fe80::1%eth0");
    }
}

}  // namespace

uint64_t parse_size(std::string_view text) {
    text = trimmed(text);
    const std::string_view whole = take_digits(text);
    std::string_view fraction;
    if (text.starts_with('.')) {
        text.remove_prefix(1);
        fraction = take_digits(text);
    }
    const uint64_t unit = unit_bytes(folded(text));
    if (whole.empty() || !unit || (unit == 1 && !fraction.empty())) {
        throw Error(R"(expected a size such as "10GiB", "1.5 T" or a number of bytes)");
    }

    // From the last digit up, the rounding stays below one byte.
    uint64_t part = 0;
    for (auto digit = fraction.rbegin(); digit != fraction.rend(); ++digit) {
        part = (part + (*digit - '0') * unit) / 10;
    }
    uint64_t count = 0;
    if (std::from_chars(whole.data(), whole.data() + whole.size(), count).ec != std::errc{} ||
        count > (INT64_MAX - part) / unit) {
        throw Error("expected a size below 8 EiB");
    }
    return count * unit + part;
}

std::string size_text(uint64_t bytes) {
    std::string_view unit;
    for (const std::string_view larger : {"KiB", "MiB", "GiB", "TiB", "PiB"}) {
        if (!bytes || bytes % 1024) break;
        bytes /= 1024;
        unit = larger;
    }
    return fmt::format("{}{}", bytes, unit);
}

std::string parse_address(std::string_view text) {
    text = trimmed(text);
    if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
    const std::string address(text.substr(0, text.find('%')));
    const std::string_view scope = text.substr(address.size());
    const int family = address.find(':') == std::string::npos ? AF_INET : AF_INET6;
    in6_addr binary{};
    if (printable(address) != address || inet_pton(family, address.c_str(), &binary) != 1) {
        throw Error("expected a numeric IPv4 or IPv6 address, with no host name, prefix length or port");
    }
    check_scope(family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&binary), scope);
    std::array<char, INET6_ADDRSTRLEN> canonical{};
    return fmt::format("{}{}", inet_ntop(family, &binary, canonical.data(), canonical.size()), scope);
}

Uuid parse_uuid(std::string_view text) {
    return parse_hex<Uuid>(text);
}

Eui64 parse_eui64(std::string_view text) {
    return parse_hex<Eui64>(text);
}

std::string uuid_text(const Uuid& uuid) {
    std::string text = hex_text(uuid);
    for (const size_t position : {20, 16, 12, 8}) text.insert(position, 1, '-');
    return text;
}

std::string hex_text(std::span<const uint8_t> bytes) {
    return fmt::format("{:02x}", fmt::join(bytes, ""));
}

bool check_nqn(std::string_view text) {
    if (text.empty() || text.size() > max_nqn_bytes || printable(text) != text || trimmed(text) != text) {
        throw Error(fmt::format("expected an NQN of 1 to {} printable bytes, with no space at either end",
                                max_nqn_bytes));
    }
    constexpr std::string_view form = "nqn.####-##.";
    const auto fits = [](char wanted, char letter) {
        return wanted == '#' ? decimal_digits.find(letter) != std::string_view::npos : wanted == letter;
    };
    return text.size() > form.size() && std::equal(form.begin(), form.end(), text.begin(), fits);
}

template <class Enum>
std::string_view keyword(Enum value) {
    const Keywords keywords = keywords_of(value);
    return keywords.words.at(static_cast<size_t>(value) - keywords.first);
}

template <class Enum>
Enum parse_keyword(std::string_view text) {
    const Keywords keywords = keywords_of(Enum{});
    const std::string given = folded(text);
    for (size_t index = 0; index < keywords.words.size(); ++index) {
        if (folded(keywords.words[index]) == given) return static_cast<Enum>(keywords.first + index);
    }
    throw Error(fmt::format("expected one of \"{}\"", fmt::join(keywords.words, "\", \"")));
}

template std::string_view keyword(NamespaceType);
template NamespaceType parse_keyword(std::string_view);
template std::string_view keyword(AnaState);
template AnaState parse_keyword(std::string_view);
template std::string_view keyword(Provider);
template Provider parse_keyword(std::string_view);
template std::string_view keyword(auth::Hash);
template auth::Hash parse_keyword(std::string_view);
template std::string_view keyword(auth::Group);
template auth::Group parse_keyword(std::string_view);
template std::string_view keyword(log::Level);
template log::Level parse_keyword(std::string_view);

}  // namespace nvmeofd::config
