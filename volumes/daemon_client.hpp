#pragma once

#include "rpc/framing.hpp"
#include "volumes/catalog.hpp"

namespace nvmeofd::volumes {

using rpc::Json;
using rpc::Refusal;

/// The commands of daemon/protocol/volume_commands.hpp. Any thread may call it. Each call blocks, and throws
/// the daemon's Refusal, or `unreachable`.
class DaemonClient {
public:
    /// Stops writes to some volumes until it ends or is destroyed.
    class Pause {
    public:
        Pause(const DaemonClient& daemon, const std::vector<Record>& volumes);
        Pause(const Pause&) = delete;
        Pause& operator=(const Pause&) = delete;
        ~Pause();

        /// Throws unless no write has landed since it began.
        void end();

    private:
        const DaemonClient& daemon_;
        std::string name_;
    };

    explicit DaemonClient(std::string socket) : socket_(std::move(socket)) {}

    Json ask(const std::string& command, Json arguments = Json::object()) const;

    /// What the daemon says of each volume, by subsystem. One that it does not serve is left out.
    Json served(const std::vector<Record>& volumes) const;

    /// Null if it does not serve it.
    Json served(const Record& volume) const;

    /// Returns once the volume is online with its whole size. Each returns whether anything has changed.
    bool serve(const Record& volume) const;
    bool unserve(const Record& volume, bool dry_run) const;

    /// Also drops its identity and its reservations.
    void unserve_for_good(const Record& volume) const;

    /// The subsystem that serves a volume of that name, whatever our records say.
    std::optional<std::string> subsystem_of(const VolumeName& name) const;

private:
    const std::string socket_;
};

}  // namespace nvmeofd::volumes
