#include "daemon/state/volume_record.hpp"

#include "config/load.hpp"
#include "config/values.hpp"
#include "core/text.hpp"
#include "daemon/state/envelope.hpp"

namespace nvmeofd::state {
namespace {

constexpr const char* volume_format = "nvmeofd-volume";
constexpr std::array<std::string_view, 3> stage_names{"creating", "ready", "deleting"};

VolumeRecord read_volume_record(const Json& content) {
    VolumeRecord record{.location = content.at("location"),
                        .disk = content.at("disk"),
                        .size = content.at("size"),
                        .block_size = content.at("block_size"),
                        .created = content.at("created"),
                        .source = content.at("source"),
                        .source_disk = content.at("source_disk"),
                        .subsystem = content.at("subsystem"),
                        .requested_size = content.at("requested_size"),
                        .label = content.at("label"),
                        .cut = content.at("cut")};
    read_bytes(content.at("uuid"), record.uuid);
    for (const Json& entry : content.at("terms"))
        record.terms[entry.at("host")] = {entry.at("shared"), entry.at("label")};
    // The disks' names become paths and arguments.
    try {
        record.stage = static_cast<VolumeRecord::Stage>(config::Keywords{
            {stage_names.begin(), stage_names.end()}}.parse(content.at("stage").get<std::string>()));
        record.name = config::VolumeName::parse(content.at("name").get<std::string>());
        config::parse_plain_name(record.disk);
        if (!record.source_disk.empty()) config::parse_plain_name(record.source_disk);
    } catch (const Error&) {
        damaged("it has an impossible name or stage");
    }
    return record;
}

}  // namespace

std::string_view name_of(VolumeRecord::Stage stage) {
    return stage_names.at(static_cast<size_t>(stage));
}

std::string encode(const VolumeRecord& record) {
    Json terms = Json::array();
    for (const auto& [host, each] : record.terms)
        terms.push_back({{"host", host}, {"shared", each.shared}, {"label", each.label}});
    return make_envelope(volume_format, {{"name", record.name.text()},
                                         {"stage", name_of(record.stage)},
                                         {"location", record.location},
                                         {"disk", record.disk},
                                         {"size", record.size},
                                         {"block_size", record.block_size},
                                         {"created", record.created},
                                         {"source", record.source},
                                         {"source_disk", record.source_disk},
                                         {"subsystem", record.subsystem},
                                         {"uuid", config::hex_text(record.uuid)},
                                         {"requested_size", record.requested_size},
                                         {"label", record.label},
                                         {"terms", std::move(terms)},
                                         {"cut", record.cut}});
}

VolumeRecord decode_volume_record(std::string_view text) {
    return parse_envelope(text, volume_format, read_volume_record);
}

std::filesystem::path volumes_folder(const Directory& directory) {
    return directory.path() / "volumes";
}

std::filesystem::path volume_record_file(const Directory& directory, const VolumeRecord& record) {
    return volumes_folder(directory) / (record.disk + ".json");
}

VolumeRecords load_volume_records(const Directory& directory) {
    VolumeRecords found;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(volumes_folder(directory), error), end;
         !error && entry != end; entry.increment(error)) {
        const std::filesystem::path& file = entry->path();
        if (!config::is_drop_in_name(file.filename().native())) continue;
        try {
            const std::optional<std::string> text = read_file(file);
            if (!text) continue;
            VolumeRecord record = decode_volume_record(*text);
            if (volume_record_file(directory, record) != file) damaged("it is a copy of another file");
            found.records.push_back(std::move(record));
        } catch (const Error& failure) {
            found.unreadable[file] = fmt::format("{} {}", printable(file.native()), failure.what());
        }
    }
    if (error && error != std::errc::no_such_file_or_directory)
        throw_errno("cannot list " + printable(volumes_folder(directory).native()), error.value());
    return found;
}

}  // namespace nvmeofd::state
