#include "nvmf/target/admin/features.hpp"

#include <algorithm>

#include "nvmf/target/admin/admin.hpp"
#include "nvmf/target/commands.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

struct Feature {
    uint8_t id;
    bool per_namespace = false;
    bool changeable = true;
    bool for_discovery = false;
};

constexpr std::array known_features{
    Feature{.id = NVME_FEAT_FID_ARBITRATION},
    Feature{.id = NVME_FEAT_FID_POWER_MGMT},
    Feature{.id = NVME_FEAT_FID_TEMP_THRESH},
    Feature{.id = NVME_FEAT_FID_ERR_RECOVERY, .per_namespace = true},
    Feature{.id = NVME_FEAT_FID_VOLATILE_WC, .changeable = false},
    Feature{.id = NVME_FEAT_FID_NUM_QUEUES},
    Feature{.id = NVME_FEAT_FID_WRITE_ATOMIC},
    Feature{.id = NVME_FEAT_FID_ASYNC_EVENT, .for_discovery = true},
    Feature{.id = NVME_FEAT_FID_KATO, .for_discovery = true},
    Feature{.id = NVME_FEAT_FID_HOST_ID, .changeable = false},
    Feature{.id = NVME_FEAT_FID_RESV_MASK, .per_namespace = true},
    Feature{.id = NVME_FEAT_FID_RESV_PERSIST, .per_namespace = true},
    Feature{.id = NVME_FEAT_FID_WRITE_PROTECT, .per_namespace = true},
};

enum FeatureSelect { current_value, default_value, saved_value, capabilities };

constexpr uint32_t under_threshold = 1 << 20;  // Temperature Threshold's THSEL

const Feature* find_feature(uint8_t id, bool discovery) {
    const auto* const found = std::ranges::find(known_features, id, &Feature::id);
    return found == known_features.end() || (discovery && !found->for_discovery) ? nullptr : found;
}

const Feature* feature_of(const Request& request) {
    return find_feature(request.command.cdw10 & 0xff, request.queue->subsystem()->is_discovery());
}

/// The namespaces that a Set Features command names.
std::vector<uint32_t> named_namespaces(const Request& request) {
    if (request.command.nsid != NVME_NSID_ALL) return {request.command.nsid};
    std::vector<uint32_t> all;
    for (const NamespaceView& view : request.queue->views()) {
        all.push_back(view.settings().nsid);
    }
    return all;
}

uint32_t queue_counts(uint32_t count) {
    return (count - 1) << 16 | (count - 1);
}

uint32_t initial_value(const Request& request, uint8_t id) {
    switch (id) {
    case NVME_FEAT_FID_ARBITRATION: return 7;  // no limit on a burst
    case NVME_FEAT_FID_TEMP_THRESH: return request.command.cdw11 & under_threshold ? 0 : 0xffff;
    case NVME_FEAT_FID_VOLATILE_WC: return 1;
    case NVME_FEAT_FID_NUM_QUEUES: return queue_counts(request.queue->subsystem()->description().io_queues);
    default: return 0;
    }
}

/// Which of a feature's values a command means.
uint32_t selector(const Request& request, uint8_t id) {
    if (id == NVME_FEAT_FID_TEMP_THRESH) return request.command.cdw11 & under_threshold;
    return id == NVME_FEAT_FID_ERR_RECOVERY ? request.command.nsid : 0;
}

void get_host_id(Request& request) {
    if (!(request.command.cdw11 & 1)) return reject(request, dword(11));  // Fabrics has only 128-bit ids
    if (request.offered < sizeof(spec::HostId) || request.offered > page_bytes) {
        return reject(request, dword(8), status::sgl_length_invalid);
    }
    reply(request, bytes_of(request.queue->controller()->host.id));
}

RecordEdit edit_persistence(Request& request, NamespaceRecord& record) {
    record.reservations.persist = request.command.cdw11 & 1;
    return {};
}

RecordEdit edit_write_protection(Request& request, NamespaceRecord& record) {
    const uint32_t state = request.command.cdw11 & 7;
    if (state > 1)
        return {.status =
                    blame(request, dword(11), state > 3 ? status::invalid_field : status::not_changeable)};
    if (access_under(record.reservations, request.queue->controller()->host) != Access::read_write) {
        return {.status = status::reservation_conflict};
    }
    record.write_protected = state == 1;
    return {.drain = record.write_protected, .flush = record.write_protected};
}

void set_in_record(Request& request, uint8_t id) {
    const Route route = request.queue->route(request.command.nsid);
    if (!route.host_channel) return reject(request, dword(1), route.read_status);
    request.queue->admit(request, route, &Activity::others);
    edit_record(request, 0, id == NVME_FEAT_FID_RESV_PERSIST ? edit_persistence : edit_write_protection);
}

}  // namespace

uint32_t Features::effects(uint8_t id, bool discovery) {
    const Feature* const feature = find_feature(id, discovery);
    if (!feature) return 0;
    const uint32_t scope =
        feature->per_namespace ? NVME_FID_SUPPORTED_EFFECTS_SCOPE_NS : NVME_FID_SUPPORTED_EFFECTS_SCOPE_CTRL;
    return NVME_FID_SUPPORTED_EFFECTS_FSUPP | scope << NVME_FID_SUPPORTED_EFFECTS_SCOPE_SHIFT;
}

void Features::get(Request& request) {
    const Feature* const feature = feature_of(request);
    const uint32_t select = request.command.cdw10 >> 8 & 7;
    if (!feature || select > capabilities) return reject(request, dword(10));
    if (select == capabilities) {
        request.completion.result = feature->per_namespace << 1 | feature->changeable << 2;
        return finish(request, status::success);
    }
    if (feature->id == NVME_FEAT_FID_HOST_ID) return get_host_id(request);

    // nvme-cli asks for the error recovery of "all namespaces" unless it is told one.
    const bool needs_namespace = feature->per_namespace && feature->id != NVME_FEAT_FID_ERR_RECOVERY;
    if (needs_namespace && !request.queue->view(request.command.nsid)) {
        return reject(request, dword(1), status::invalid_namespace);
    }
    const uint32_t initial = initial_value(request, feature->id);
    request.completion.result = select == current_value ? current(request, feature->id, initial) : initial;
    finish(request, status::success);
}

uint32_t Features::current(const Request& request, uint8_t id, uint32_t initial) const {
    Admin& admin = *request.queue->admin();
    const uint32_t nsid = request.command.nsid;
    const auto record = [&] { return request.queue->subsystem()->record(nsid).value_or(NamespaceRecord{}); };
    switch (id) {
    case NVME_FEAT_FID_ASYNC_EVENT: return admin.events().configuration();
    case NVME_FEAT_FID_KATO: return admin.keep_alive_ms();
    case NVME_FEAT_FID_RESV_MASK: return admin.events().reservation_mask(nsid);
    case NVME_FEAT_FID_RESV_PERSIST: return record().reservations.persist;
    case NVME_FEAT_FID_WRITE_PROTECT: return record().write_protected;
    default: break;
    }
    const auto found = remembered_.find({id, selector(request, id)});
    return found == remembered_.end() ? initial : found->second;
}

void Features::set(Request& request) {
    const Feature* const feature = feature_of(request);
    const uint32_t nsid = request.command.nsid;
    if (!feature) return reject(request, dword(10));

    // These features are always saved, whatever the Save bit says.
    if (feature->id == NVME_FEAT_FID_RESV_PERSIST || feature->id == NVME_FEAT_FID_WRITE_PROTECT) {
        return set_in_record(request, feature->id);
    }
    if (request.command.cdw10 >> 31) return reject(request, dword(10) + 3, status::not_saveable);
    if (nsid != NVME_NSID_ALL && (feature->per_namespace ? !request.queue->view(nsid) : nsid != 0)) {
        const Status refusal = feature->per_namespace ? status::invalid_namespace : status::not_per_namespace;
        return reject(request, dword(1), refusal);
    }
    finish(request, change(request, feature->id));
}

Status Features::change(Request& request, uint8_t id) {
    Admin& admin = *request.queue->admin();
    const uint32_t value = request.command.cdw11;
    const auto remember = [&](uint32_t kept_bits, uint32_t forbidden_bits) {
        if (value & forbidden_bits) return blame(request, dword(11));
        remembered_[{id, selector(request, id)}] = value & kept_bits;
        return status::success;
    };
    switch (id) {
    case NVME_FEAT_FID_ARBITRATION: return remember(0xffffff07, 0);
    case NVME_FEAT_FID_POWER_MGMT: return remember(0xe0, 0x1f);  // there is one power state
    case NVME_FEAT_FID_TEMP_THRESH: return remember(0xffff, 1 << 21);
    case NVME_FEAT_FID_ERR_RECOVERY: return remember(0xffff, 1 << 16);  // no errors for unwritten blocks
    case NVME_FEAT_FID_WRITE_ATOMIC: return remember(1, 0);
    case NVME_FEAT_FID_VOLATILE_WC: return value & 1 ? status::success : status::not_changeable;
    case NVME_FEAT_FID_NUM_QUEUES: return change_queue_count(request);
    case NVME_FEAT_FID_KATO: admin.set_keep_alive_ms(value); return status::success;
    case NVME_FEAT_FID_ASYNC_EVENT:
        // The low byte enables SMART warnings.
        if (value & ~(admin.events().supported() | 0xff)) return blame(request, dword(11));
        admin.events().configure(value);
        return status::success;
    case NVME_FEAT_FID_RESV_MASK:
        for (const uint32_t nsid : named_namespaces(request))
            admin.events().reservation_mask(nsid) = value & 0xe;
        return status::success;
    default: return status::sequence_error;  // the host id, which Connect has set
    }
}

Status Features::change_queue_count(Request& request) {
    Subsystem& subsystem = *request.queue->subsystem();
    const uint32_t submission = request.command.cdw11 & 0xffff;
    const uint32_t completion = request.command.cdw11 >> 16;
    if (submission == 0xffff || completion == 0xffff) return blame(request, dword(11));

    // The first allocation stays in force until a controller reset.
    const FeatureValues::key_type key{NVME_FEAT_FID_NUM_QUEUES, 0};
    const uint32_t count =
        remembered_.contains(key)
            ? (remembered_[key] & 0xffff) + 1
            : std::min<uint32_t>(std::min(submission, completion) + 1, subsystem.description().io_queues);
    if (!subsystem.limit_io_queues(*request.queue->controller(), count)) return status::sequence_error;
    request.completion.result = remembered_[key] = queue_counts(count);
    return status::success;
}

}  // namespace nvmeofd::target
