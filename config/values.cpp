#include "config/values.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <net/if.h>

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <charconv>

#include "config/spelling.hpp"
#include "core/address.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view unit_letters = "kmgtp";
constexpr size_t max_nqn_bytes = 223;

std::string_view take_digits(std::string_view& text) {
    const std::string_view digits = text.substr(0, text.find_first_not_of(decimal_digits));
    text.remove_prefix(digits.size());
    return digits;
}

/// Returns 0 for an unknown unit.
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

/// Spaces, dashes and quotes that word processors and web pages put in, and marks that do not show.
bool is_typographic(char32_t code) {
    return code == 0xa0 || code == 0xad || (code >= 0x2000 && code <= 0x206f) || code == 0x2212 ||
           code == 0x3000 || code == 0xfeff;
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

uint64_t parse_bandwidth(std::string_view text) {
    text = trimmed(text);
    if (text.ends_with("/s")) text.remove_suffix(2);
    for (const std::string_view bits : {"Kb", "Mb", "Gb", "Tb"}) {
        if (text.ends_with(bits)) throw Error(R"(expected bytes per second, such as "100MiB", not bits)");
    }
    const uint64_t bytes = parse_size(text);
    if (bytes < 4 * KiB) throw Error("expected at least 4 KiB per second; leave it out for no limit");
    return bytes;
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
    const std::string ip(text.substr(0, text.find('%')));
    const std::optional<Address> address = Address::from_ip(ip);
    if (!address)
        throw Error("expected a numeric IPv4 or IPv6 address, with no host name, prefix length or port");
    // The scope stays as text, because its interface may not exist yet.
    const std::string_view scope = text.substr(ip.size());
    check_scope(address->is_link_local(), scope);
    return address->ip().append(scope);
}

std::string parse_pci_address(std::string_view text) {
    std::string full(trimmed(text));
    if (std::ranges::count(full, ':') == 1) full.insert(0, "0:");
    unsigned domain = 0;
    unsigned bus = 0;
    unsigned device = 0;
    unsigned function = 0;
    size_t length = 0;
    std::sscanf(full.c_str(), "%8x:%2x:%2x.%1x%zn", &domain, &bus, &device, &function, &length);
    const bool is_plain = full.find_first_not_of("0123456789abcdefABCDEF:.") == std::string::npos;
    if (!is_plain || length == 0 || length != full.size() || device > 0x1f || function > 7)
        throw Error("expected a PCI address such as 0000:5e:00.0, as `lspci -D` shows it");
    return fmt::format("{:04x}:{:02x}:{:02x}.{}", domain, bus, device, function);
}

std::optional<Ssd> ssd_named(std::string_view text) {
    Ssd ssd;
    if (const size_t slash = text.find('/'); slash != std::string_view::npos) {
        const char* const end = text.data() + text.size();
        const auto [stop, error] = std::from_chars(text.data() + slash + 1, end, ssd.nsid);
        if (stop != end || error != std::errc() || ssd.nsid == 0) return std::nullopt;
        text = text.substr(0, slash);
    }
    try {
        ssd.pci_address = parse_pci_address(text);
    } catch (const Error&) {
        return std::nullopt;
    }
    return ssd;
}

Uuid parse_uuid(std::string_view text) {
    return parse_hex<Uuid>(text);
}

Eui64 parse_eui64(std::string_view text) {
    return parse_hex<Eui64>(text);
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

std::string nqn_warning(std::string_view text) {
    const bool well_formed = check_nqn(text);
    size_t position = 0;
    for (const char32_t code : boost::locale::conv::utf_to_utf<char32_t>(std::string(text))) {
        ++position;
        if (!is_typographic(code)) continue;
        return fmt::format(
            "character {} is U+{:04X}, which copying from a document puts in; NQNs are compared exactly, so "
            "type it again",
            position, uint32_t{code});
    }
    for (const char* const joint : {",nqn.", " nqn.", ";nqn."}) {
        if (text.find(joint) != std::string_view::npos)
            return "this looks like several NQNs; give each separately";
    }
    if (text.find(',') != std::string_view::npos)
        return "a Linux host cannot use an NQN with a comma; if these are several, give each separately";
    return well_formed
               ? ""
               : "this NQN is not of the form nqn.YYYY-MM.reverse.domain:name; some hosts may refuse it";
}

size_t Keywords::parse(std::string_view text) const {
    const std::string given = folded(text);
    for (size_t index = 0; index < words.size(); ++index) {
        if (folded(words[index]) == given) return first + index;
    }
    throw Error(fmt::format("expected one of \"{}\"", fmt::join(words, "\", \"")));
}

}  // namespace nvmeofd::config
