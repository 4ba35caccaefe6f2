#include "daemon/state/formats.hpp"

#include "config/values.hpp"
#include "daemon/state/envelope.hpp"
#include "daemon/state/match_keys.hpp"

namespace nvmeofd::state {
namespace {

constexpr const char* state_format = "nvmeofd-state";
constexpr const char* record_format = "nvmeofd-record";
constexpr const char* label_format = "nvmeofd-label";

Json id_json(const NamespaceId& id) {
    return {{"subsystem", id.subsystem}, {"nsid", id.nsid}};
}

NamespaceId read_id(const Json& entry) {
    return {entry.at("subsystem").get<std::string>(), entry.at("nsid").get<uint32_t>()};
}

Json disk_json(const NamespaceId& id, const KnownDisk& disk) {
    Json entry = id_json(id);
    entry["type"] = disk.type;
    entry["location"] = disk.location;
    const bool has_two = !disk.earlier_fingerprint.empty();
    entry["fingerprint"] = percent_encode(has_two ? disk.earlier_fingerprint : disk.fingerprint);
    if (has_two) entry["fingerprint2"] = percent_encode(disk.fingerprint);
    if (!disk.ssd_key.empty()) entry["ssd_key"] = percent_encode(disk.ssd_key);
    entry["description"] = percent_encode(disk.description);
    entry["uuid"] = config::hex_text(disk.identity.uuid);
    entry["nguid"] = config::hex_text(disk.identity.nguid);
    entry["eui64"] = config::hex_text(disk.identity.eui64);
    entry["block_size"] = disk.block_size;
    entry["size"] = disk.size;
    entry["has_record"] = disk.has_record;
    entry["flush_failed"] = disk.flush_failed;
    entry["retired"] = disk.retired;
    return entry;
}

KnownDisk read_disk(const Json& entry) {
    KnownDisk disk;
    entry.at("type").get_to(disk.type);
    entry.at("location").get_to(disk.location);
    disk.fingerprint = percent_decode(entry.at("fingerprint").get<std::string>());
    if (entry.contains("fingerprint2")) {
        disk.earlier_fingerprint =
            std::exchange(disk.fingerprint, percent_decode(entry.at("fingerprint2").get<std::string>()));
    }
    disk.ssd_key = percent_decode(entry.value("ssd_key", ""));
    disk.description = percent_decode(entry.at("description").get<std::string>());
    read_bytes(entry.at("uuid"), disk.identity.uuid);
    read_bytes(entry.at("nguid"), disk.identity.nguid);
    read_bytes(entry.at("eui64"), disk.identity.eui64);
    entry.at("block_size").get_to(disk.block_size);
    entry.at("size").get_to(disk.size);
    entry.at("has_record").get_to(disk.has_record);
    entry.at("flush_failed").get_to(disk.flush_failed);
    entry.at("retired").get_to(disk.retired);

    const bool sound_blocks = disk.block_size == 512 || disk.block_size == 4096;
    if (!sound_blocks || disk.size < disk.block_size || disk.identity == target::Identity{}) {
        damaged("a namespace has an impossible size or identity");
    }
    return disk;
}

Json registrant_json(const target::Registrant& registrant) {
    return {{"host", percent_encode(registrant.host.nqn)},
            {"host_id", config::hex_text(registrant.host.id)},
            {"key", fmt::format("{:016x}", registrant.key)},
            {"holder", registrant.holder}};
}

target::Registrant read_registrant(const Json& entry) {
    target::Registrant registrant;
    registrant.host.nqn = percent_decode(entry.at("host").get<std::string>());
    read_bytes(entry.at("host_id"), registrant.host.id);
    std::array<uint8_t, 8> key{};
    read_bytes(entry.at("key"), key);
    for (const uint8_t byte : key) registrant.key = registrant.key << 8 | byte;
    entry.at("holder").get_to(registrant.holder);
    return registrant;
}

}  // namespace

std::string StateEncoder::encode(const State& state) {
    const auto items_of = [](const auto& values, auto& entries, auto encode_one) {
        std::vector<const EncodedItem*> items;
        match_keys(values, entries, [&](const auto& key, const auto& value, auto& entry) {
            if (entry.text.compact.empty() || entry.value != value) entry = {value, encode_one(key, value)};
            items.push_back(&entry.text);
        });
        return items;
    };
    const auto encode_disk = [](const NamespaceId& id, const KnownDisk& disk) {
        return encode_item(disk_json(id, disk));
    };
    const auto encode_serial = [](const std::string& nqn, const std::string& serial) {
        return encode_item(nqn, serial);
    };
    const std::array members{
        EncodedMember{"namespaces", Json::array(), items_of(state.disks, disks_, encode_disk)},
        EncodedMember{"serials", Json::object(), items_of(state.serials, serials_, encode_serial)}};

    Json content{{"former", Json::array()}, {"disabled", Json::array()}, {"drained", state.drained}};
    for (const auto& [id, disks] : state.former) {
        for (const KnownDisk& disk : disks) content["former"].push_back(disk_json(id, disk));
    }
    for (const NamespaceId& id : state.disabled) {
        Json& entry = content["disabled"].emplace_back(id_json(id));
        if (state.disabled_locations.contains(id)) entry["location"] = state.disabled_locations.at(id);
    }
    for (const NamespaceId& id : state.vacated) content["vacated"].push_back(id_json(id));
    return make_envelope(state_format, std::move(content), members);
}

std::string encode(const State& state) {
    return StateEncoder().encode(state);
}

State decode_state(std::string_view text) {
    return parse_envelope(text, state_format, [](const Json& content) {
        State state;
        content.at("serials").get_to(state.serials);
        for (const Json& entry : content.at("namespaces")) state.disks[read_id(entry)] = read_disk(entry);
        for (const Json& entry : content.at("former"))
            state.former[read_id(entry)].push_back(read_disk(entry));
        for (const Json& entry : content.at("disabled")) {
            state.disabled.insert(read_id(entry));
            if (entry.contains("location"))
                entry.at("location").get_to(state.disabled_locations[read_id(entry)]);
        }
        for (const Json& entry : content.value("vacated", Json::array()))
            state.vacated.insert(read_id(entry));
        content.at("drained").get_to(state.drained);
        return state;
    });
}

std::string encode(const target::NamespaceRecord& record, const std::string& name) {
    const target::Reservations& reservations = record.reservations;
    Json content{{"namespace", name},
                 {"write_protected", record.write_protected},
                 {"generation", reservations.generation},
                 {"type", reservations.type},
                 {"persist", reservations.persist},
                 {"registrants", Json::array()}};
    for (const target::Registrant& registrant : reservations.registrants) {
        content["registrants"].push_back(registrant_json(registrant));
    }
    return make_envelope(record_format, std::move(content));
}

target::NamespaceRecord decode_record(std::string_view text, const std::string& name) {
    return parse_envelope(text, record_format, [&](const Json& content) {
        if (content.at("namespace") != name) damaged("it belongs to another namespace");
        target::NamespaceRecord record;
        target::Reservations& reservations = record.reservations;
        content.at("write_protected").get_to(record.write_protected);
        content.at("generation").get_to(reservations.generation);
        content.at("type").get_to(reservations.type);
        content.at("persist").get_to(reservations.persist);
        for (const Json& entry : content.at("registrants")) {
            reservations.registrants.push_back(read_registrant(entry));
        }
        if (!target::is_consistent(reservations)) damaged("its reservations contradict each other");
        return record;
    });
}

std::string encode(const Label& label, const std::string& name) {
    return make_envelope(label_format, {{"image", name},
                                        {"uuid", config::hex_text(label.identity.uuid)},
                                        {"nguid", config::hex_text(label.identity.nguid)},
                                        {"eui64", config::hex_text(label.identity.eui64)},
                                        {"block_size", label.block_size}});
}

Label decode_label(std::string_view text, const std::string& name) {
    return parse_envelope(text, label_format, [&](const Json& content) {
        if (content.at("image") != name) damaged("it belongs to another image");
        Label label;
        read_bytes(content.at("uuid"), label.identity.uuid);
        read_bytes(content.at("nguid"), label.identity.nguid);
        read_bytes(content.at("eui64"), label.identity.eui64);
        content.at("block_size").get_to(label.block_size);
        if ((label.block_size != 512 && label.block_size != 4096) || label.identity == target::Identity{})
            damaged("it has an impossible block size or identity");
        return label;
    });
}

}  // namespace nvmeofd::state
