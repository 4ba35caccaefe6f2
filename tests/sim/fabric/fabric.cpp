#include "tests/sim/fabric/fabric.hpp"

#include <algorithm>
#include <cstdlib>
#include <ostream>

#include "core/error.hpp"
#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

void plug_in(const std::string& name, const Profile& profile, const std::vector<Ip>& addresses, int index) {
    Device& device = network().devices.emplace_back();
    name.copy(device.name, sizeof device.name - 1);
    device.node_type = profile.is_iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
    device.transport_type = profile.is_iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    device.profile = profile;
    device.addresses = addresses;
    device.index = index;
    device.cm_context = &open_context(device);
}

/// The latest of that name.
Device& device_named(const std::string& name) {
    auto& devices = network().devices;
    const auto found = std::find_if(devices.rbegin(), devices.rend(),
                                    [&](const Device& device) { return name == device.name; });
    if (found == devices.rend()) throw Error("the fabric has no device " + name);
    return *found;
}

Connection& connection_numbered(uint32_t id) {
    return network().connections.at(id - 1);
}

bool is_present(const Id* id) {
    return id && id->alive && !id->nic->removed;
}

template <class T, class HasWork>
void forget_idle(std::vector<T*>& busy, HasWork still_busy) {
    std::erase_if(busy, [&](T* each) { return !(each->busy = still_busy(*each)); });
}

bool advance_anything() {
    auto& qps = network().busy_qps;
    auto& connections = network().busy_connections;
    forget_idle(qps, [](const Qp& qp) { return has_work(qp); });
    forget_idle(connections,
                [](const Connection& c) { return !c.ends[0].inbox.empty() || !c.ends[1].inbox.empty(); });
    const size_t qp_count = qps.size();
    const size_t count = qp_count + connections.size();
    const size_t first = count ? network().dice.below(count) : 0;
    for (size_t tried = 0; tried < count; ++tried) {
        const size_t index = (first + tried) % count;
        if (index < qp_count ? advance(*qps[index]) : advance(*connections[index - qp_count])) return true;
    }
    return false;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Census& census) {
    return out << fmt::format(
               "{} contexts, {} device lists, {} protection domains, {} memory regions of {} bytes, "
               "{} completion channels, {} completion queues, {} shared receive queues, {} queue pairs, "
               "{} event channels, {} ids, {} unacknowledged events",
               census.contexts, census.lists, census.protection_domains, census.memory_regions,
               census.registered_bytes, census.completion_channels, census.completion_queues,
               census.shared_receive_queues, census.queue_pairs, census.event_channels, census.ids,
               census.unacknowledged_events);
}

Fabric::Fabric(uint64_t seed) : network_(std::make_unique<Network>(seed)) {
    install(network_.get());
}

Fabric::~Fabric() {
    install(nullptr);
    if (network_->violations.empty()) return;
    fmt::print(stderr, "the fabric was misused, first in {}\n", network_->violations.front());
    std::abort();
}

void Fabric::add_device(const std::string& name, const Profile& profile,
                        const std::vector<std::string>& addresses) {
    const Call call("add_device");
    std::vector<Ip> parsed(addresses.size());
    std::ranges::transform(addresses, parsed.begin(), Ip::parse);
    plug_in(name, profile, parsed, static_cast<int>(network_->devices.size()));
}

void Fabric::remove_device(const std::string& name) {
    const Call call("remove_device");
    Device& device = device_named(name);
    if (std::exchange(device.removed, true)) return;
    for (Id& id : network_->ids) {
        if (!id.alive || id.nic != &device) continue;
        raise_cm(id, RDMA_CM_EVENT_DEVICE_REMOVAL);
        hang_up(id);
    }
    for (Context& context : network_->contexts) {
        if (context.alive && context.nic == &device)
            raise_async(context, {.event_type = IBV_EVENT_DEVICE_FATAL});
    }
    for (CompletionChannel& channel : network_->completion_channels) {
        if (channel.nic == &device) channel.signal.set(true);
    }
}

void Fabric::restore_device(const std::string& name) {
    const Call call("restore_device");
    const Device& old = device_named(name);
    if (old.removed) plug_in(name, old.profile, old.addresses, old.index);
}

void Fabric::change_address(const std::string& name) {
    const Call call("change_address");
    const Device& device = device_named(name);
    for (Id& id : network_->ids) {
        if (id.nic == &device && is_present(&id)) raise_cm(id, RDMA_CM_EVENT_ADDR_CHANGE);
    }
}

void Fabric::announce_link(const std::string& name, bool up) {
    const Call call("announce_link");
    const Device& device = device_named(name);
    if (!device.profile.raises_port_events) return;
    raise_async(*device.cm_context,
                {.element = {.port_num = 1}, .event_type = up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR});
}

void Fabric::set_sysfs_folder(const std::string& name, const std::string& folder) {
    const Call call("set_sysfs_folder");
    Device& device = device_named(name);
    device.ibdev_path[folder.copy(device.ibdev_path, sizeof device.ibdev_path - 1)] = 0;
}

bool Fabric::step() {
    const Call call("step");
    return read_rings() || advance_anything();
}

bool Fabric::settle() {
    bool any = false;
    while (step()) any = true;
    return any;
}

std::vector<ConnectionInfo> Fabric::connections() const {
    const Call call("connections");
    std::vector<ConnectionInfo> held;
    for (const Connection& connection : network_->connections) {
        const auto holds = [](const Connection::End& end) { return end.id && end.id->alive; };
        if (std::ranges::any_of(connection.ends, holds)) held.push_back(connection.info);
    }
    return held;
}

void Fabric::drop(uint32_t id) {
    const Call call("drop");
    Connection& connection = connection_numbered(id);
    connection.broken = connection.black_holed = true;
    connection.paused = false;
    for (Connection::End& end : connection.ends) {
        if (is_present(end.id)) give_up(*end.id);
    }
}

void Fabric::black_hole(uint32_t id) {
    const Call call("black_hole");
    connection_numbered(id).black_holed = true;
}

void Fabric::black_hole(const std::string& device) {
    const Call call("black_hole");
    for (Connection& connection : network_->connections) {
        const ConnectionInfo& info = connection.info;
        if (info.active_device == device || info.passive_device == device) connection.black_holed = true;
    }
}

void Fabric::pause(uint32_t id, bool paused) {
    const Call call("pause");
    connection_numbered(id).paused = paused;
}

void Fabric::time_out() {
    const Call call("time_out");
    for (Connection& connection : network_->connections) {
        if (!connection.black_holed) continue;
        connection.broken = true;
        for (Connection::End& end : connection.ends) {
            if (!is_present(end.id)) continue;
            // An idle connection sends nothing, and so never learns that its peer has gone.
            const Id::State state = end.id->state;
            if (state == Id::State::connecting || state == Id::State::accepted ||
                state == Id::State::disconnecting) {
                give_up(*end.id);
            }
        }
    }
}

void Fabric::fail(Fault fault, unsigned nth, const std::string& device) {
    const Call call("fail");
    network_->faults.push_back({fault, nth, device});
}

void Fabric::cancel_faults() {
    const Call call("cancel_faults");
    network_->faults.clear();
}

void Fabric::allow_invalidation(uint32_t rkey) {
    const Call call("allow_invalidation");
    Mr* mr = find_mr(rkey);
    NVMEOFD_ASSERT(mr);
    mr->invalidatable = true;
    mr->invalidated = false;
}

void Fabric::record_calls() {
    const Call call("record_calls");
    network_->calls.emplace();
}

std::vector<std::string> Fabric::take_calls(const std::string& device) {
    const Call call("take_calls");
    std::vector<std::string> taken;
    if (!network_->calls) return taken;
    std::erase_if(*network_->calls, [&](const Network::LoggedCall& logged) {
        const bool wanted = device.empty() || logged.device == device;
        if (wanted) taken.push_back(logged.text);
        return wanted;
    });
    return taken;
}

std::vector<std::string> Fabric::take_violations() {
    const Call call("take_violations");
    return std::exchange(network_->violations, {});
}

Census Fabric::census() const {
    const Call call("census");
    return network_->census;
}

Counters Fabric::counters(const std::string& device) const {
    const Call call("counters");
    read_rings();
    Counters sum;
    for (const Device& each : network_->devices) {
        if (!device.empty() && device != each.name) continue;
        for (const auto field :
             {&Counters::doorbells, &Counters::sends, &Counters::reads, &Counters::writes,
              &Counters::invalidations, &Counters::reads_beyond_depth, &Counters::receiver_not_ready,
              &Counters::purged_receives, &Counters::abandoned_receives, &Counters::dropped_completions,
              &Counters::polls}) {
            sum.*field += each.counters.*field;
        }
    }
    return sum;
}

std::vector<size_t> Fabric::shared_receives(const std::string& device) const {
    const Call call("shared_receives");
    read_rings();
    std::vector<size_t> levels;
    for (const Srq& srq : network_->srqs) {
        if (srq.alive && srq.nic == &device_named(device)) levels.push_back(srq.receives.posted.size());
    }
    return levels;
}

std::vector<unsigned> Fabric::region_access(const std::string& device) const {
    const Call call("region_access");
    std::vector<unsigned> flags;
    for (const Mr& mr : network_->mrs) {
        if (mr.alive && mr.nic == &device_named(device)) flags.push_back(mr.access);
    }
    return flags;
}

uint64_t Fabric::fingerprint() const {
    const Call call("fingerprint");
    return network_->fingerprint.value();
}

}  // namespace nvmeofd::sim
