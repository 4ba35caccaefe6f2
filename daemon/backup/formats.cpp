#include "daemon/backup/formats.hpp"

#include "daemon/state/envelope.hpp"
#include "daemon/state/formats.hpp"

namespace nvmeofd::backup {
namespace {

using state::Json;

constexpr const char* backup_format = "nvmeofd-backup";
constexpr const char* configuration_format = "nvmeofd-configuration";
constexpr const char* denials_format = "nvmeofd-denials";

using Texts = std::map<std::string, std::string>;

/// A file's name and its comments need not be UTF-8.
Json texts_json(const Texts& texts) {
    Json object = Json::object();
    for (const auto& [name, text] : texts) object[state::percent_encode(name)] = state::percent_encode(text);
    return object;
}

Texts read_texts(const Json& object) {
    Texts texts;
    for (const auto& [name, text] : object.get<Texts>())
        texts[state::percent_decode(name)] = state::percent_decode(text);
    return texts;
}

/// A part that has a format of its own keeps its envelope, and so its version.
Json part(const std::string& text) {
    return Json::parse(text);
}

}  // namespace

std::string encode(const SavedConfiguration& configuration) {
    return state::make_envelope(configuration_format,
                                {{"main_file", state::percent_encode(configuration.main_file)},
                                 {"drop_ins", texts_json(configuration.drop_ins)},
                                 {"key_files", texts_json(configuration.key_files)}});
}

SavedConfiguration decode_configuration(std::string_view text) {
    return state::parse_envelope(text, configuration_format, [](const Json& content) {
        SavedConfiguration saved{state::percent_decode(content.at("main_file").get<std::string>()),
                                 read_texts(content.at("drop_ins")), read_texts(content.at("key_files"))};
        for (const auto& [name, contents] : saved.drop_ins) {
            if (!config::is_drop_in_name(name) ||
                name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
                state::damaged("a drop-in has an impossible name");
        }
        return saved;
    });
}

std::string encode(const Denials& denials) {
    Json list = Json::array();
    for (const auto& [denial, time] : denials)
        list.push_back({{"subsystem", denial.subsystem}, {"host", denial.host}, {"time", time}});
    return state::make_envelope(denials_format, {{"denials", std::move(list)}});
}

Denials decode_denials(std::string_view text) {
    return state::parse_envelope(text, denials_format, [](const Json& content) {
        Denials denials;
        for (const Json& entry : content.at("denials"))
            denials[{entry.at("subsystem"), entry.at("host")}] = entry.at("time");
        return denials;
    });
}

std::string encode(const Backup& backup) {
    Json records = Json::object();
    for (const auto& [name, dated] : backup.records)
        records[name] = {{"written", dated.written}, {"record", part(state::encode(dated.record, name))}};
    Json volumes = Json::array();
    for (const state::VolumeRecord& volume : backup.volumes) volumes.push_back(part(state::encode(volume)));
    return state::make_envelope(backup_format, {{"volumes", std::move(volumes)},
                                                {"server", backup.server},
                                                {"host_name", state::percent_encode(backup.host_name)},
                                                {"made", backup.made},
                                                {"configuration", part(encode(backup.configuration))},
                                                {"state", part(state::encode(backup.state))},
                                                {"records", std::move(records)},
                                                {"denials", part(encode(backup.denials))}});
}

Backup decode_backup(std::string_view text) {
    if (!may_be_backup(text)) throw Error("is damaged, or was not made by `nvmeofctl backup`", EBADMSG);
    return state::parse_envelope(text, backup_format, [](const Json& content) {
        Backup backup{.server = content.at("server"),
                      .host_name = state::percent_decode(content.at("host_name").get<std::string>()),
                      .made = content.at("made"),
                      .configuration = decode_configuration(content.at("configuration").dump()),
                      .state = state::decode_state(content.at("state").dump()),
                      .denials = decode_denials(content.at("denials").dump())};
        for (const auto& [name, entry] : content.at("records").get_ref<const Json::object_t&>())
            backup.records[name] = {state::decode_record(entry.at("record").dump(), name),
                                    entry.at("written")};
        for (const Json& volume : content.value("volumes", Json::array()))
            backup.volumes.push_back(state::decode_volume_record(volume.dump()));
        return backup;
    });
}

bool may_be_backup(std::string_view text) {
    return text.empty() || text.find(fmt::format("\"{}\"", backup_format)) != std::string_view::npos;
}

}  // namespace nvmeofd::backup
