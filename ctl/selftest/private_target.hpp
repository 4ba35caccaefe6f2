#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/address.hpp"
#include "core/random.hpp"
#include "core/units.hpp"
#include "ctl/selftest/child.hpp"
#include "ctl/selftest/variant.hpp"

namespace nvmeofd::selftest {

using Json = nlohmann::ordered_json;

/// Sends a request of the control protocol, and returns its result. Throws Error.
using AskDaemon = std::function<Json(const std::string& socket, const Json& request, double timeout_seconds)>;

/// The nvmeofd that was built or installed with the program `ours`. Throws Error.
std::filesystem::path find_daemon(const std::filesystem::path& ours);

/// An NQN that nobody can guess.
std::string random_nqn(Random& random);

struct TargetPlan {
    std::filesystem::path program;
    std::filesystem::path folder;  ///< is created, for all its files
    Address listener;
    Variant variant;
    std::string subsystem_nqn;
    std::string host_nqn;  ///< the only one admitted
    Duration timeout{};

    /// Empty unless the variant has TLS.
    std::filesystem::path tls_key_file() const {
        return variant.has(TcpProtection::tls) ? folder / "tls.key" : "";
    }
};

/// An nvmeofd that shares nothing with the machine's: it has its own configuration, state and socket, and
/// serves two RAM disks.
class PrivateTarget {
public:
    static constexpr uint64_t disk_bytes = 8 * MiB;

    /// Starts it. All functions throw Error.
    PrivateTarget(TargetPlan plan, AskDaemon ask);

    const TargetPlan& plan() const { return plan_; }

    /// Returns its version once it listens and serves both disks.
    std::string await_ready();

    /// The result of a command without arguments.
    Json ask(const char* command) const;

    /// With SIGTERM. It must exit with 0.
    void stop();

    /// How it has ended, if it has.
    std::optional<std::string> end();

    /// The last of its warnings and errors, and of anything else that is no routine line of its log.
    std::vector<std::string> logged_problems() const;

private:
    void execute() const;

    TargetPlan plan_;
    AskDaemon ask_;
    Child child_;
};

}  // namespace nvmeofd::selftest
