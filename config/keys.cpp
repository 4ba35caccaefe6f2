#include "config/keys.hpp"

#include <fmt/format.h>

#include <cstring>

#include "config/json.hpp"
#include "config/load.hpp"
#include "config/spelling.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

struct WipedText {
    std::string text;
    ~WipedText() { explicit_bzero(text.data(), text.size()); }
};

/// The key starts a line. Anything else in the file is taken for a comment.
auth::Key only_key_in(std::string_view text, const auth::KeyFormat& format) {
    if (text.find('\0') != std::string_view::npos)
        throw Error("found a NUL byte; if the file is UTF-16, save it as UTF-8");
    text = trimmed(without_byte_order_mark(text));
    if (text.empty()) throw Error(fmt::format("it is empty; make a key with `{}`", format.generator));

    const std::string_view prefix = format.prefix;
    size_t count = 0;
    for (size_t at = text.find(prefix); at != std::string_view::npos; at = text.find(prefix, at + 1)) ++count;
    if (count > 1) throw Error(fmt::format("it holds {} keys; give each a file of its own", count));
    while (count && !text.starts_with(prefix) && text.find(prefix) > text.find('\n')) {
        text = trimmed(text.substr(text.find('\n')));
    }
    return auth::Key::parse_as(format, text.substr(0, text.find_first_of(" \t\r\n")));
}

auth::Key resolve_key(const KeySource& source, const auth::KeyFormat& format,
                      const std::filesystem::path& credentials_directory, const KeyFiles& saved) {
    if (const auto* const file = std::get_if<KeyFile>(&source)) {
        const auto found = saved.find(file->path);
        return found == saved.end() ? read_key_file(file->path, format) : only_key_in(found->second, format);
    }
    const auto* const credential = std::get_if<KeyCredential>(&source);
    if (!credential) return std::get<auth::Key>(source);
    if (credentials_directory.empty()) {
        throw Error(
            fmt::format("systemd passed no credential {}; add LoadCredential= to the unit and restart",
                        quote(credential->name)));
    }
    return read_key_file(credentials_directory / credential->name, format);
}

}  // namespace

auth::Key read_key_file(const std::filesystem::path& file, const auth::KeyFormat& format) {
    const WipedText contents{read_source(file).text};
    try {
        return only_key_in(contents.text, format);
    } catch (const Error& error) {
        throw Error(fmt::format("{}: {}", quote(file.native()), error.what()));
    }
}

HostKeys read_keys(const Host& host, const std::filesystem::path& credentials_directory,
                   const KeyFiles& saved) {
    const auto resolve = [&](const std::optional<KeySource>& source, const auth::KeyFormat& format,
                             std::string_view key) -> std::optional<auth::Key> {
        try {
            if (!source) return std::nullopt;
            return resolve_key(*source, format, credentials_directory, saved);
        } catch (const Error& error) {
            throw Error(fmt::format("{}.{}: {}", host.origin.text(), key, error.what()), error.code());
        }
    };
    HostKeys keys;
    if (const auto key = resolve(host.dhchap_key, auth::dhchap_format, "dhchap_key")) {
        keys.dhchap = {*key, resolve(host.dhchap_ctrl_key, auth::dhchap_format, "dhchap_ctrl_key"),
                       host.dhchap_hash, host.dhchap_group};
    }
    if (const auto key = resolve(host.tls_key, auth::tls_format, "tls_key"))
        keys.tls = {*key, host.tls_derivation.value_or(auth::Derivation::standard)};
    return keys;
}

KeyFiles key_files_of(const Host& host, const HostKeys& keys) {
    KeyFiles files;
    const auto add = [&](const std::optional<KeySource>& source, const auth::Key& key) {
        if (const auto* const file = std::get_if<KeyFile>(&*source)) files[file->path] = key.reveal();
    };
    if (keys.dhchap) add(host.dhchap_key, keys.dhchap->host_key);
    if (keys.dhchap && keys.dhchap->controller_key) add(host.dhchap_ctrl_key, *keys.dhchap->controller_key);
    if (keys.tls) add(host.tls_key, keys.tls->key);
    return files;
}

}  // namespace nvmeofd::config
