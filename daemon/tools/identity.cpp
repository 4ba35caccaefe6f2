#include "daemon/tools/identity.hpp"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <charconv>
#include <fstream>

#include "core/text.hpp"

namespace nvmeofd::tools {
namespace {

/// The first word of a small file; empty if it cannot be read.
std::string first_word(const std::string& path) {
    std::ifstream file(path);
    std::string word;
    file.width(1024);
    file >> word;
    return word;
}

/// A version 4 UUID that is always the same for one `seed` and does not give it away.
spec::HostId derive_uuid(const std::string& seed) {
    const std::string input = "nvmeofctl host " + seed;
    std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
    SHA256(reinterpret_cast<const uint8_t*>(input.data()), input.size(), digest.data());
    spec::HostId uuid;
    std::copy_n(digest.begin(), uuid.size(), uuid.begin());
    uuid[6] = (uuid[6] & 0x0f) | 0x40;
    uuid[8] = (uuid[8] & 0x3f) | 0x80;
    return uuid;
}

std::optional<spec::HostId> parse_host_id(std::string text) {
    std::erase(text, '-');
    spec::HostId id;
    if (text.size() != 2 * id.size()) return std::nullopt;
    for (size_t index = 0; index < id.size(); ++index) {
        const char* const digits = text.data() + 2 * index;
        if (std::from_chars(digits, digits + 2, id[index], 16).ptr != digits + 2) return std::nullopt;
    }
    return id;
}

/// As nvme-cli would introduce this machine, so that a target treats both alike.
host::Identity machine_identity() {
    if (const std::string nqn = first_word("/etc/nvme/hostnqn"); !nqn.empty()) {
        return {nqn, parse_host_id(first_word("/etc/nvme/hostid")).value_or(derive_uuid(nqn))};
    }
    const spec::HostId id =
        derive_uuid(first_word("/etc/machine-id") + first_word("/proc/sys/kernel/hostname"));
    std::string uuid = fmt::format("{:02x}", fmt::join(id, ""));
    for (const size_t position : {8, 13, 18, 23}) uuid.insert(position, 1, '-');
    return {"nqn.2014-08.org.nvmexpress:uuid:" + uuid, id};
}

auth::Key read_key(const std::string& path) {
    errno = 0;
    const std::string text = first_word(path);
    if (text.empty() && errno) throw_errno("cannot read the key file " + quote(path));
    try {
        return auth::Key::parse(text);
    } catch (const Error& error) {
        throw Error(fmt::format("the key file {}: {}", quote(path), error.what()));
    }
}

std::optional<auth::Credentials> read_credentials(const TargetOptions& options) {
    if (options.dhchap_key_file.empty()) {
        if (options.dhchap_ctrl_key_file.empty()) return std::nullopt;
        throw Error("a controller key needs a host key as well");
    }
    auth::Credentials credentials{.host_key = read_key(options.dhchap_key_file)};
    if (!options.dhchap_ctrl_key_file.empty())
        credentials.controller_key = read_key(options.dhchap_ctrl_key_file);
    return credentials;
}

void check_nqn_length(const std::string& nqn) {
    if (nqn.size() <= spec::max_nqn_bytes) return;
    throw Error(fmt::format("the NQN {} is longer than {} bytes", quote(nqn), spec::max_nqn_bytes));
}

}  // namespace

host::ControllerOptions controller_options(const TargetOptions& options) {
    if (options.timeout <= Duration::zero() || options.timeout > std::chrono::hours(24)) {
        throw Error("the timeout must be above zero and at most a day");
    }
    host::ControllerOptions result{
        .route = {.target = rdma::Address::look_up(options.address, spec::default_port),
                  .source = options.source.empty() ? rdma::Address() : rdma::Address::parse(options.source),
                  .type_of_service = options.tos},
        .subsystem_nqn = options.subsystem_nqn,
        .identity = machine_identity(),
        .credentials = read_credentials(options),
        // Long enough for this thread to register gigabytes between two Keep Alives.
        .keep_alive = std::chrono::seconds(30),
        .timeout = options.timeout,
    };
    if (!options.host_nqn.empty() && options.host_nqn != result.identity.nqn) {
        result.identity = {options.host_nqn, derive_uuid(options.host_nqn)};
    }
    check_nqn_length(result.identity.nqn);
    check_nqn_length(result.subsystem_nqn);
    return result;
}

}  // namespace nvmeofd::tools
