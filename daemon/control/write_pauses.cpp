#include "daemon/control/write_pauses.hpp"

#include <atomic>

#include "config/values.hpp"
#include "config/volume_name.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {

Async<std::string> WritePauses::begin(const std::vector<std::string>& subsystems) {
    struct Flushes {
        std::atomic<size_t> ended = 0;
        std::atomic<bool> failed = false;
    };
    const auto flushes = std::make_shared<Flushes>();
    const auto flushed = [flushes](bool succeeded) {
        if (!succeeded) flushes->failed = true;
        ++flushes->ended;
    };
    // All are queued in one turn, so two pauses never wait for each other.
    std::vector<std::unique_ptr<target::WritePause>> gates;
    for (const std::string& nqn : subsystems) {
        gates.push_back(exports_.data_plane().pause_writes(nqn, config::volume_nsid, flushed));
        if (!gates.back()) throw Error(NamespaceId{nqn, config::volume_nsid}.text() + " is not online");
    }
    // Random, so that a pause of an earlier process is never taken for one of ours.
    const std::string name = config::hex_text(exports_.services().random.make<std::array<uint8_t, 8>>());
    pauses_[name] = std::move(gates);
    exports_.loop().after(longest_write_pause, [this, name] {
        if (end(name)) log::warning("a snapshot has taken too long, so writes go on and it fails");
    });

    const auto is_decided = [&] { return flushes->ended == subsystems.size() || !pauses_.contains(name); };
    co_await poll_until(is_decided, 2 * longest_write_pause);
    if (!pauses_.contains(name))
        throw Error("the writes in flight were not finished and flushed in time; see `nvmeofctl top`");
    if (!flushes->failed) co_return name;
    end(name);
    throw Error("a flush has failed, so a copy could lack acknowledged writes; see `nvmeofctl health`");
}

}  // namespace nvmeofd::control
