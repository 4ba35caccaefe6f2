#include "config/keys.hpp"

#include <fmt/core.h>

#include <cstring>

#include "config/load.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

struct WipedText {
    std::string text;
    ~WipedText() { explicit_bzero(text.data(), text.size()); }
};

auth::Key read_key_file(const std::filesystem::path& file) {
    const WipedText contents{read_source(file).text};
    try {
        return auth::Key::parse(contents.text);
    } catch (const Error& error) {
        throw Error(fmt::format("{}: {}", quote(file.native()), error.what()));
    }
}

auth::Key resolve_key(const KeySource& source, const std::filesystem::path& credentials_directory) {
    if (const auto* const file = std::get_if<KeyFile>(&source)) return read_key_file(file->path);
    const auto* const credential = std::get_if<KeyCredential>(&source);
    if (!credential) return std::get<auth::Key>(source);
    if (credentials_directory.empty()) {
        throw Error(
            fmt::format("systemd passed no credential {}; add LoadCredential= to the unit and restart",
                        quote(credential->name)));
    }
    return read_key_file(credentials_directory / credential->name);
}

}  // namespace

std::optional<auth::Credentials> read_credentials(const Host& host,
                                                  const std::filesystem::path& credentials_directory) {
    if (!host.dhchap_key) return std::nullopt;
    const auto resolve = [&](const KeySource& source, std::string_view key) {
        try {
            return resolve_key(source, credentials_directory);
        } catch (const Error& error) {
            throw Error(fmt::format("{}.{}: {}", host.origin.text(), key, error.what()), error.code());
        }
    };
    auth::Credentials credentials{resolve(*host.dhchap_key, "dhchap_key"), std::nullopt, host.dhchap_hash,
                                  host.dhchap_group};
    if (host.dhchap_ctrl_key) credentials.controller_key = resolve(*host.dhchap_ctrl_key, "dhchap_ctrl_key");
    return credentials;
}

}  // namespace nvmeofd::config
