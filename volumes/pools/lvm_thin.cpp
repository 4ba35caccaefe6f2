// Thin logical volumes, through LVM's tools.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "core/error.hpp"
#include "core/tool.hpp"
#include "volumes/pools/pool.hpp"

namespace nvmeofd::volumes {
namespace {

/// For people who read `lvs`. Our records say which volumes are ours.
constexpr const char* lvm_tag = "nvmeofd";

class LvmThinPool final : public Pool {
public:
    LvmThinPool(config::Pool settings, const FileDescriptor& lock)
        : settings_(std::move(settings)), lock_(lock) {}

    Space measure(bool) override {
        const std::string pool = settings_.location();
        const Row row =
            report(settings_.thin_pool, {"segtype", "lv_size", "vg_extent_size", "data_percent",
                                         "metadata_percent", "zero", "lv_when_full", "lv_health_status"});
        if (row.empty())
            throw Error(fmt::format(
                "there is no logical volume {}; create it with `lvcreate --type thin-pool`", pool));
        if (row.at("segtype") != "thin-pool") throw Error(pool + " is not a thin pool");
        if (row.at("data_percent").empty())
            throw Error(fmt::format("{0} is not active; run `lvchange -ay {0}`", pool));

        const uint64_t size = std::stoull(row.at("lv_size"));
        Space space{.size = size,
                    .used = static_cast<uint64_t>(std::stod(row.at("data_percent")) / 100 *
                                                  static_cast<double>(size)),
                    .unit = std::lcm<uint64_t>(std::stoull(row.at("vg_extent_size")), MiB),
                    .metadata_percent = std::ceil(std::stod(row.at("metadata_percent")))};
        const std::string& health = row.at("lv_health_status");
        if (!health.empty() && health != "out_of_data") space.unfit = "LVM reports it as " + health;
        if (row.at("zero") != "1") {
            space.unfit = fmt::format(
                "it does not zero new blocks, so a volume could show a deleted one's data; run "
                "`lvchange --zero y {}`",
                pool);
        }
        if (row.at("lv_when_full") == "queue") {
            space.warning = fmt::format(
                "when it is full, writes hang for longer than hosts wait; run `lvchange "
                "--errorwhenfull y {}`",
                pool);
        }
        return space;
    }

    std::optional<uint64_t> size_of(const std::string& disk) override {
        const Row row = report(disk, {"lv_size"});
        return row.empty() ? std::nullopt : std::optional<uint64_t>(std::stoull(row.at("lv_size")));
    }

    void create(const std::string& disk, uint64_t size) override {
        run_tool({"lvcreate", "--type", "thin", "--virtualsize", fmt::format("{}b", size), "--thinpool",
                  settings_.thin_pool, "--name", disk, "--addtag", lvm_tag, "--activate", "y",
                  settings_.volume_group},
                 lock_);
    }

    /// LVM marks it to be skipped at activation, so udev never sees a second copy of the host's filesystem.
    void copy(const std::string& source, const std::string& disk) override {
        run_tool({"lvcreate", "--snapshot", "--name", disk, "--addtag", lvm_tag, "--setactivationskip", "y",
                  full_name(source)},
                 lock_);
    }

    /// It is repeated while a volume is waiting, so it rewrites LVM's metadata only if it has to.
    void activate(const std::string& disk) override {
        std::vector<std::string> words{"lvchange", "--activate", "y", full_name(disk)};
        if (report(disk, {"lv_skip_activation"})["lv_skip_activation"] == "1")
            words.insert(words.begin() + 1, {"--setactivationskip", "n"});
        run_tool(words, lock_);
    }

    void grow(const std::string& disk, uint64_t size) override {
        run_tool({"lvextend", "--size", fmt::format("{}b", size), full_name(disk)}, lock_);
    }

    void remove(const std::string& disk, const std::string&) override {
        if (size_of(disk)) run_tool({"lvremove", "--yes", full_name(disk)}, lock_);
    }

private:
    using Row = std::map<std::string, std::string>;

    std::string full_name(const std::string& name) const { return settings_.volume_group + '/' + name; }

    /// Empty if the volume group has no such volume. It fails if the group is missing.
    Row report(const std::string& name, const std::vector<std::string>& fields) const {
        std::istringstream output(run_tool({"lvs", "--reportformat", "basic", "--noheadings", "--binary",
                                            "--units", "b", "--nosuffix", "--separator", "|", "--options",
                                            fmt::format("{}", fmt::join(fields, ",")), "--select",
                                            fmt::format(R"(lv_name="{}")", name), settings_.volume_group}));
        std::string line;
        if (!std::getline(output >> std::ws, line)) return {};
        std::istringstream values(line);
        Row row;
        for (const std::string& field : fields) std::getline(values, row[field], '|');
        return row;
    }

    const config::Pool settings_;
    const FileDescriptor& lock_;
};

}  // namespace

std::unique_ptr<Pool> make_lvm_thin_pool(const config::Pool& settings, const FileDescriptor& lock) {
    return std::make_unique<LvmThinPool>(settings, lock);
}

}  // namespace nvmeofd::volumes
