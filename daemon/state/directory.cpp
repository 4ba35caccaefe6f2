#include "daemon/state/directory.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/file.h>

#include <thread>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/storage/sysfs.hpp"
#include "core/text.hpp"
#include "daemon/state/formats.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::state {
namespace {

constexpr const char* state_file_name = "state.json";
constexpr const char* records_folder = "records";

constexpr std::string_view state_remedy =
    "Restore it from a backup, with `nvmeofctl restore`. To start afresh instead, move the whole directory "
    "away: every disk whose "
    "identity is not in the configuration then gets a new one";
constexpr std::string_view record_remedy =
    "Restore it from a backup, or delete it to serve the namespace without its reservations and write "
    "protection";

[[noreturn]] void refuse_file(const std::filesystem::path& file, const Error& error,
                              std::string_view remedy) {
    if (error.code() == ENOTSUP) remedy = "Run the release that wrote it, or a later one";
    throw Error(fmt::format("{} {}. {}", printable(file.native()), error.what(), remedy), error.code());
}

}  // namespace

FileDescriptor Directory::lock(Duration timeout) const {
    constexpr auto pause = std::chrono::milliseconds(5);
    const std::string name = printable(path_.native());
    make_directory_durably(path_);
    FileDescriptor directory(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!directory) throw_errno("cannot open " + name);

    for (; flock(directory.get(), LOCK_EX | LOCK_NB) != 0; timeout -= pause) {
        if (errno != EWOULDBLOCK) throw_errno("cannot lock " + name);
        if (timeout <= Duration::zero()) {
            throw Error(fmt::format("another nvmeofd is using the state directory {}; stop it, or give this "
                                    "one its own with --state-dir",
                                    name),
                        EBUSY);
        }
        std::this_thread::sleep_for(pause);
    }
    return directory;
}

State Directory::load() const {
    const std::filesystem::path file = path_ / state_file_name;
    const std::optional<std::string> text = read_file(file);
    try {
        if (text) return decode_state(*text);
        if (access((path_ / records_folder).c_str(), F_OK) != 0) return {};
        throw Error("is missing, although the directory has been in use", EBADMSG);
    } catch (const Error& error) {
        refuse_file(file, error, state_remedy);
    }
}

void Directory::save(const State& state) const {
    StateEncoder encoder;
    save(state, encoder, nullptr);
}

void Directory::save(const State& state, StateEncoder& encoder, Cancellation* cancellation) const {
    write_durably(path_ / state_file_name, encoder.encode(state), cancellation);
    malloc_trim(0);  // or the arenas would keep what a start or a reload has freed
    try {
        // It marks the directory as used, so that the loss of the file is not taken for a first start.
        make_directory_durably(path_ / records_folder);
    } catch (const Error& error) {
        log::warning("{}", error.what());  // the state is stored, so its caller must not undo the change
    }
}

void Directory::keep_damaged_state() const {
    const std::filesystem::path file = path_ / state_file_name;
    if (std::optional<std::string> text = read_file(file))
        write_durably(file.native() + ".bak", std::move(*text));
}

std::optional<target::NamespaceRecord> Directory::load_record(const target::Identity& identity) const {
    const std::filesystem::path file = record_file(identity);
    const std::optional<std::string> text = read_file(file);
    if (!text) return std::nullopt;
    try {
        return decode_record(*text, file.stem());
    } catch (const Error& error) {
        refuse_file(file, error, record_remedy);
    }
}

void Directory::save_record(const target::Identity& identity, const target::NamespaceRecord& record,
                            Cancellation* cancellation) const {
    const std::filesystem::path file = record_file(identity);
    write_durably(file, encode(record, file.stem()), cancellation);
}

std::filesystem::path Directory::record_file(const target::Identity& identity) const {
    return path_ / records_folder / (identifiers_of(identity).at(0) + ".json");
}

std::vector<std::string> Directory::record_names() const {
    std::vector<std::string> names;
    for (const std::filesystem::path& file : storage::sysfs::entries(path_ / records_folder)) {
        if (file.extension() == ".json" && is_identifier(file.stem().native())) names.push_back(file.stem());
    }
    return names;
}

void Directory::remove_record(const std::string& name) const {
    remove_durably(path_ / records_folder / (name + ".json"));
}

}  // namespace nvmeofd::state
