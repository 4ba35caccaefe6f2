#include "nvmf/transport/reactor.hpp"

#include <algorithm>

#include "core/storage/ring.hpp"
#include "nvmf/transport/connection_path.hpp"

namespace nvmeofd::transport {
namespace {

constexpr std::chrono::seconds shrink_period{5};
constexpr std::chrono::seconds pause_after_failed_growth{1};

template <class T>
T& object_of(const ibv_wc& completion) {
    return *reinterpret_cast<T*>(completion.wr_id & ~work_kind_mask);
}

}  // namespace

Reactor::Reactor(target::Target& target, Poller& poller, Poller& listener, const ReactorOptions& options)
    : poller_(poller),
      listener_(listener),
      index_(options.index),
      engine_(poller, target.workers(), options.storage),
      pool_(options.pool_bytes),
      growth_pause_(poller, [this] { may_grow_ = true; }),
      shrinking_(poller, [this] { shrink_pool(); }),
      shard_(target, engine_, pool_),
      quiet_check_(poller, [this] { check_quiet(); }) {
    poller_.add(*this);
}

Reactor::~Reactor() {
    NVMEOFD_ASSERT(!connections_.empty() || pool_.all_returned());
    poller_.remove(*this);
}

int Reactor::reap(Station& station, rdma::CompletionQueue& queue) {
    const int count = queue.poll(completions_);
    if (count < 0) [[unlikely]] {
        station.close_all(queue, {target::EndReason::transport_error, "its completion queue has failed"});
        return 0;
    }
    Connection* connection = nullptr;
    uint32_t number = UINT32_MAX;  // queue pair numbers have 24 bits
    for (const ibv_wc& completion : std::span(completions_).first(count)) {
        if (completion.qp_num != number) {
            // A queue pair is known here from before its first completion until after its last.
            connection = station.find(number = completion.qp_num);
            NVMEOFD_ASSERT(connection);
        }
        const uint64_t kind =
            completion.status == IBV_WC_SUCCESS ? completion.wr_id & work_kind_mask : marker_work;
        if (kind == receive_work) {
            connection->received(*reinterpret_cast<Receive*>(completion.wr_id), completion.byte_len);
        } else if (kind == response_work) {
            connection->responses_sent(object_of<Command>(completion));
        } else if (kind == read_work) {
            connection->data_read(object_of<Command>(completion));
        } else {
            connection->completed_unusually(completion);
        }
    }
    return count;
}

bool Reactor::poll() {
    bool worked = false;
    for (const auto& station : stations_) {
        for (const Station::Feed& feed : station->feeds()) worked |= reap(*station, *feed.queue) > 0;
    }
    worked |= shard_.run();

    shard_.fetches().consume([](storage::Io& io) {
        auto& command = static_cast<Command&>(io);
        command.connection->fetch(command);
    });
    shard_.answers().consume([](storage::Io& io) {
        auto& command = static_cast<Command&>(io);
        command.connection->answer(command);
    });
    worked |= !to_flush_.empty();
    to_flush_.consume([](Connection& connection) { connection.flush(); });

    if (pool_.wants_growth() && may_grow_) [[unlikely]] {
        ask_for_memory();
    }
    return worked;
}

void Reactor::arm() {
    for (const auto& station : stations_) station->arm();
    engine_.arm();
}

void Reactor::empty_completion_queue(const Connection& connection) {
    // Others keep filling it, but what was there at the start is out after one capacity's worth.
    rdma::CompletionQueue& queue = *connection.setup().completions;
    Station& home = station(connection.setup().device);
    for (size_t reaped = 0; reaped < queue.capacity(); reaped += batch) {
        if (reap(home, queue) < static_cast<int>(batch)) break;
    }
}

Station& Reactor::station(DeviceNumber device) {
    return **std::ranges::find(stations_, device, &Station::device);
}

void Reactor::add_station(const StationSetup& setup) {
    stations_.push_back(std::make_unique<Station>(poller_, setup));
}

void Reactor::drop_station(DeviceNumber device) {
    std::erase_if(stations_, [device](const auto& station) { return station->device() == device; });
}

void Reactor::drop_ring(DeviceNumber device, uint64_t ring) {
    station(device).drop_ring(ring);
}

void Reactor::ask_for_memory() {
    may_grow_ = false;
    growing_ = true;
    tell_owner([index = index_, bytes = pool_.next_region_bytes()](ReactorOwner& owner) {
        owner.grow_pool(index, bytes);
    });
}

void Reactor::add_region(const RegionSetup& setup) {
    growing_ = false;
    if (!setup.memory) return growth_pause_.start(pause_after_failed_growth);
    may_grow_ = true;
    for (const auto& [device, key] : setup.keys) station(device).keys().regions.at(regions_.size()) = key;
    const Region& region =
        regions_.emplace_back(Region{setup.memory, engine_.register_memory(setup.memory->bytes())});
    pool_.add_region(region.memory->bytes(), region.key);
    if (regions_.size() > 1) shrinking_.start(shrink_period);
}

void Reactor::shrink_pool() {
    // io_uring keeps unregistered memory pinned until every earlier operation has ended. Behind one
    // that hangs, each shrinking and regrowth would take more than the cap allows.
    const bool would_be_freed = !engine_.ring() || engine_.ring()->idle();
    if (!growing_ && would_be_freed) pool_.shrink();
    if (pool_.regions() > 1) shrinking_.start(shrink_period);
    if (pool_.regions() == regions_.size()) return;
    for (; regions_.size() > pool_.regions(); regions_.pop_back()) {
        if (regions_.back().key != storage::unregistered_memory)
            engine_.unregister_memory(regions_.back().key);
    }
    tell_owner(
        [index = index_, left = regions_.size()](ReactorOwner& owner) { owner.shrink_pool(index, left); });
}

void Reactor::adopt(const ConnectionSetup& setup) {
    Station& home = station(setup.device);
    const ConnectionNumber number = setup.origin.id;
    auto& connection = connections_[number];
    connection = std::make_unique<Connection>(*this, setup, home.ring_for(setup, engine_), home.keys());
    home.add(*connection);
    connection->flush();
    if (connection->open()) tell_owner([number](ReactorOwner& owner) { owner.adopted(number); });
}

/// The next queue pair may get the same number, but is adopted only after this.
void Reactor::destroyed(ConnectionNumber number) {
    Connection& gone = connection(number);
    empty_completion_queue(gone);
    station(gone.setup().device).remove(gone);
    const bool worn_out = gone.ring().is_shared() && gone.ring().worn_out();
    gone.destroyed();
    tell_owner([number, worn_out](ReactorOwner& owner) { owner.forgotten(number, worn_out); });
}

/// By message, so that it is in no list of this turn's any more.
void Reactor::remove_later(const Connection& connection) {
    poller_.post([this, number = connection.setup().origin.id] {
        connections_.erase(number);
        if (idle_ && connections_.empty()) std::exchange(idle_, {})();
    });
}

void Reactor::quiesce(std::function<void()> quiet) {
    for (const auto& [number, connection] : connections_) connection->quiesce();
    quiet_ = std::move(quiet);
    check_quiet();
}

void Reactor::check_quiet() {
    const auto busy = [](const auto& entry) { return entry.second->open() && !entry.second->quiet(); };
    if (std::ranges::any_of(connections_, busy)) return quiet_check_.start(std::chrono::milliseconds(1));
    std::exchange(quiet_, {})();
}

void Reactor::when_idle(std::function<void()> idle) {
    shrinking_.cancel();
    if (connections_.empty()) return idle();
    idle_ = std::move(idle);
}

}  // namespace nvmeofd::transport
