#include "daemon/state/connections_format.hpp"

#include <boost/algorithm/hex.hpp>

#include "daemon/state/envelope.hpp"
#include "nvmf/target/limits.hpp"

namespace nvmeofd::state {
namespace {

constexpr const char* connections_format = "nvmeofd-connections";

/// Calls `visit(name, member)` for each stored member of `value`. Both directions use this one list. The next
/// release reads these names, so they are fixed.
template <class Value, class Visit>
void for_each_member(Value& value, Visit visit) {
    using Type = std::remove_const_t<Value>;
    if constexpr (std::same_as<Type, transport::SavedConnections>) {
        visit("saved_at", value.saved_at);
        visit("associations", value.associations);
    } else if constexpr (std::same_as<Type, transport::SavedAssociation>) {
        visit("address", value.listener.address);
        visit("port", value.listener.port);
        visit("controller", value.controller);
        visit("connections", value.connections);
    } else if constexpr (std::same_as<Type, transport::SavedConnection>) {
        visit("socket", value.socket);
        visit("digests", value.framing.digests);
        visit("alignment", value.framing.alignment);
        visit("queue_id", value.queue.id);
        visit("entries", value.queue.entries);
        visit("head", value.queue.head);
        visit("flow_control", value.queue.flow_control);
        visit("capsules", value.capsules);
    } else if constexpr (std::same_as<Type, transport::SavedCapsule>) {
        visit("command", value.command);
        visit("data", value.data);
    } else if constexpr (std::same_as<Type, target::SavedController>) {
        visit("subsystem", value.subsystem);
        visit("id", value.id);
        visit("host", value.host.nqn);
        visit("host_id", value.host.id);
        visit("since", value.since);
        visit("host_key_digest", value.host_key_digest);
        visit("controller_key_digest", value.controller_key_digest);
        visit("configuration", value.configuration);
        visit("keep_alive_ms", value.keep_alive_ms);
        visit("io_queue_limit", value.io_queue_limit);
        visit("error_count", value.error_count);
        visit("tombstones", value.tombstones);
        visit("used_namespaces", value.used_namespaces);
        visit("features", value.features);
        visit("events", value.events);
    } else if constexpr (std::same_as<Type, target::EventState>) {
        visit("configuration", value.configuration);
        visit("pending", value.pending);
        visit("masked", value.masked);
        visit("namespaces", value.seen);
        visit("changed", value.changed);
        visit("ana_groups", value.groups);
        visit("ana_changes", value.ana_changes);
        visit("notifications", value.notifications);
        visit("notification_count", value.notification_count);
        visit("reservation_masks", value.reservation_masks);
    } else if constexpr (std::same_as<Type, target::EventState::Group>) {
        visit("state", value.state);
        visit("nsids", value.nsids);
    } else if constexpr (std::same_as<Type, target::EventState::Notification>) {
        visit("number", value.number);
        visit("nsid", value.nsid);
        visit("type", value.type);
    } else {
        visit("uuid", value.identity.uuid);
        visit("nguid", value.identity.nguid);
        visit("eui64", value.identity.eui64);
        visit("block_size", value.block_size);
        if constexpr (std::same_as<Type, target::Tombstone>) {
            visit("noticed", value.noticed);
        } else {
            visit("size", value.geometry.size);
            visit("smallest_block", value.geometry.smallest_block);
            visit("physical_block", value.geometry.physical_block);
            visit("optimal_io", value.geometry.optimal_io);
            visit("discard_granularity", value.geometry.discard_granularity);
            visit("read_only", value.geometry.read_only);
            visit("discard_zeroes", value.geometry.discard_zeroes);
            visit("write_protected", value.write_protected);
            visit("reservations", value.reservations);
        }
    }
}

/// Stored as hexadecimal digits.
template <class T>
concept FixedBytes = std::same_as<T, spec::Command> || std::same_as<T, std::array<uint8_t, sizeof(T)>>;

template <class T>
concept Pair = requires(T pair) {
    pair.second;
};

Json hex_json(std::span<const std::byte> bytes) {
    std::string text(2 * bytes.size(), '0');
    const auto* const first = reinterpret_cast<const uint8_t*>(bytes.data());
    boost::algorithm::hex_lower(first, first + bytes.size(), text.begin());
    return text;
}

/// A map is a list of pairs, and a pair is a list of two.
template <class T>
Json to_stored(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
        return value;
    } else if constexpr (std::same_as<T, std::string>) {
        return percent_encode(value);
    } else if constexpr (std::same_as<T, Time>) {
        return value.time_since_epoch().count();
    } else if constexpr (std::same_as<T, net::Socket>) {
        return value.cookie();
    } else if constexpr (FixedBytes<T>) {
        return hex_json(std::as_bytes(std::span(&value, 1)));
    } else if constexpr (std::same_as<T, std::vector<std::byte>>) {
        return hex_json(value);
    } else if constexpr (Pair<T>) {
        return Json::array({to_stored(value.first), to_stored(value.second)});
    } else if constexpr (std::ranges::range<T>) {
        Json list = Json::array();
        for (const auto& item : value) list.push_back(to_stored(item));
        return list;
    } else {
        Json object;
        for_each_member(value,
                        [&](const char* name, const auto& member) { object[name] = to_stored(member); });
        return object;
    }
}

template <class T>
void from_stored(const Json& json, T& value, std::map<uint64_t, net::Socket>& sockets) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
        json.get_to(value);
    } else if constexpr (std::same_as<T, std::string>) {
        value = percent_decode(json.get_ref<const std::string&>());
    } else if constexpr (std::same_as<T, Time>) {
        value = Time(Duration(json.get<int64_t>()));
    } else if constexpr (std::same_as<T, net::Socket>) {
        if (auto found = sockets.extract(json.get<uint64_t>())) value = std::move(found.mapped());
    } else if constexpr (FixedBytes<T>) {
        read_bytes(json, {reinterpret_cast<uint8_t*>(&value), sizeof value});
    } else if constexpr (std::same_as<T, std::vector<std::byte>>) {
        value.resize(json.get_ref<const std::string&>().size() / 2);
        read_bytes(json, {reinterpret_cast<uint8_t*>(value.data()), value.size()});
    } else if constexpr (requires { typename T::mapped_type; }) {
        for (const Json& pair : json)
            from_stored(pair.at(1), value[pair.at(0).get<typename T::key_type>()], sockets);
    } else if constexpr (std::ranges::range<T>) {
        for (const Json& stored : json) {
            typename T::value_type item{};
            from_stored(stored, item, sockets);
            value.insert(value.end(), std::move(item));
        }
    } else {
        for_each_member(value,
                        [&](const char* name, auto& member) { from_stored(json.at(name), member, sockets); });
    }
}

/// What the transport takes for granted.
void check_queues(const transport::SavedAssociation& association) {
    std::set<uint16_t> ids;
    for (const transport::SavedConnection& connection : association.connections) {
        const target::SavedQueue& queue = connection.queue;
        if (ids.empty() != (queue.id == 0) || !ids.insert(queue.id).second || queue.entries < 2 ||
            queue.entries > target::limits::queue_entries ||
            connection.framing.alignment > spec::tcp::Initialization::largest_alignment)
            damaged("a queue is impossible");
    }
    if (ids.empty()) damaged("a controller has no queue");
}

}  // namespace

std::string encode(const transport::SavedConnections& saved) {
    return make_envelope(connections_format, to_stored(saved));
}

transport::SavedConnections decode_connections(std::string_view text,
                                               std::map<uint64_t, net::Socket>& sockets) {
    return parse_envelope(text, connections_format, [&](const Json& content) {
        transport::SavedConnections saved;
        from_stored(content, saved, sockets);
        for (transport::SavedAssociation& association : saved.associations) {
            association.listener.transport = Transport::tcp;
            check_queues(association);
        }
        return saved;
    });
}

}  // namespace nvmeofd::state
