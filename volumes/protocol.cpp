#include "volumes/protocol.hpp"

#include "config/values.hpp"
#include "volumes/views.hpp"

namespace nvmeofd::volumes {
namespace {

using rpc::bad_request;

constexpr size_t longest_label = 256;
constexpr size_t longest_page = 1000;
constexpr size_t most_snapshots_at_once = 32;
constexpr uint64_t largest_size = uint64_t{1} << 60;

/// After this, `pool_list` answers with the last figures.
constexpr std::chrono::seconds measurement_timeout(5);

/// One request, from its arguments to its result.
class Request {
public:
    Request(const Parts& parts, const Caller& caller, rpc::Arguments& arguments)
        : parts_(parts), caller_(caller), arguments_(arguments) {}

    Json list_pools() {
        arguments_.finish();
        PoolSet::Pools pools = parts_.pools.all();
        std::erase_if(pools, [&](const auto& pool) { return !caller_.may_use(pool->settings().name); });
        const Time asked = SystemClock().now();
        for (const auto& pool : pools) pool->measure_soon(Duration::zero());
        for (const auto& pool : pools) pool->await_measurement(asked, asked + measurement_timeout);
        return {{"pools", rpc::list_of(pools, [&](const auto& pool) { return pool_view(*pool, caller_); })}};
    }

    Json list_volumes() {
        const auto [records, next] = page(false);
        const Json served = parts_.daemon.served(records);
        const auto view = [&](const Record& record) {
            return volume_view(record, served.value(record.subsystem, Json()), caller_);
        };
        return {{"volumes", rpc::list_of(records, view)}, {"next", next}};
    }

    Json list_snapshots() {
        const auto [records, next] = page(true);
        return {{"snapshots", rpc::list_of(records, snapshot_view)}, {"next", next}};
    }

    Json create_volume() {
        CreateRequest request{.name = volume(),
                              .size = size(),
                              .block_size = arguments_.block_size(),
                              .source = arguments_.parsed("from", VolumeName::parse),
                              .label = label(),
                              .dry_run = dry_run()};
        if (request.source) check_pool(request.source->pool);
        if (!request.size.least && !request.source) bad_request(R"(give "size", or "from")");
        std::optional<AttachRequest> attachment;
        if (const std::optional<std::string> nqn = host()) attachment = attach_request(request.name, *nqn);
        arguments_.finish();

        bool changed = parts_.provisioner.create(request);
        std::string effect = "create " + request.name.text();
        if (attachment && !changed) effect = "attach " + request.name.text();
        if (attachment && !(changed && dry_run_)) changed |= parts_.provisioner.attach(*attachment);
        return with_volume(changed, effect, request.name);
    }

    Json resize_volume() {
        const VolumeName name = volume();
        const WantedSize wanted = size();
        if (!wanted.least) bad_request(R"("size" is required)");
        finish();
        return with_volume(parts_.provisioner.resize(name, wanted, dry_run_), "grow " + name.text(), name);
    }

    Json attach_volume() {
        const VolumeName name = volume();
        const std::optional<std::string> nqn = host();
        if (!nqn) bad_request(R"("host" is required)");
        AttachRequest request = attach_request(name, *nqn);
        request.terms.label = label();
        arguments_.finish();
        return with_volume(parts_.provisioner.attach(request),
                           fmt::format("attach {} to {}", name.text(), quote(*nqn)), name);
    }

    Json detach_volume() {
        const VolumeName name = volume();
        const std::optional<std::string> nqn = host();
        if (flag("all") == nqn.has_value()) bad_request(R"(give either "host" or "all")");
        finish();
        return outcome(parts_.provisioner.detach(name, nqn, dry_run_),
                       fmt::format("detach {} from {}", name.text(), nqn ? quote(*nqn) : "every host"));
    }

    Json delete_volume() { return remove(volume()); }
    Json delete_snapshot() {
        return remove(named("snapshot", arguments_.required_text("snapshot"), VolumeName::parse_snapshot));
    }

    Json create_snapshots() {
        std::vector<VolumeName> names;
        std::set<VolumeName> volumes;
        std::string effect = "cut";
        for (const std::string& text : arguments_.texts("snapshots")) {
            names.push_back(named("snapshots", text, VolumeName::parse_snapshot));
            if (!volumes.insert(names.back().volume()).second)
                bad_request(R"("snapshots" names a volume twice)");
            effect += ' ' + text;
        }
        if (names.empty() || names.size() > most_snapshots_at_once)
            bad_request(fmt::format(R"("snapshots" has to have 1 to {} names)", most_snapshots_at_once));
        finish();
        Json result = outcome(parts_.provisioner.snapshot(names, dry_run_), effect);
        if (!dry_run_)
            result["snapshots"] =
                rpc::list_of(names, [&](const VolumeName& name) { return snapshot_view(record_of(name)); });
        return result;
    }

private:
    bool flag(const std::string& name) { return arguments_.flag(name).value_or(false); }
    bool dry_run() { return dry_run_ = flag("dry_run"); }

    void finish() {
        dry_run();
        arguments_.finish();
    }

    /// Another client's pool looks like one that does not exist.
    void check_pool(const std::string& pool) const {
        if (!caller_.may_use(pool)) refuse_pool(pool);
    }

    VolumeName named(const std::string& argument, const std::string& text,
                     VolumeName (*parse)(std::string_view)) const {
        VolumeName name = rpc::parse_argument(argument, text, parse);
        check_pool(name.pool);
        return name;
    }

    VolumeName volume() {
        return named("volume", arguments_.required_text("volume"), VolumeName::parse_volume);
    }

    std::optional<std::string> host() {
        return arguments_.parsed("host", [](const std::string& nqn) { return config::check_nqn(nqn), nqn; });
    }

    std::string label() {
        std::string text = arguments_.text("label").value_or("");
        if (text.size() > longest_label)
            bad_request(fmt::format(R"("label" is over {} bytes)", longest_label));
        return text;
    }

    WantedSize size() {
        const WantedSize wanted{arguments_.size("size").value_or(0), arguments_.size("max_size")};
        if (wanted.least > largest_size || wanted.least > wanted.most.value_or(largest_size))
            throw Refusal(Refusal::Kind::out_of_range, "the size is over its limit");
        return wanted;
    }

    AttachRequest attach_request(const VolumeName& name, const std::string& nqn) {
        AttachRequest request{
            name, arguments_.keys(), flag("read_only"), {.shared = flag("shared")}, dry_run()};
        request.host.nqn = nqn;
        if (request.host.dhchap_ctrl_key && !request.host.dhchap_key)
            bad_request("a controller key needs the host's own DH-HMAC-CHAP key too");
        if (request.host.tls_derivation && !request.host.tls_key)
            bad_request("a TLS derivation needs a TLS key too");
        return request;
    }

    /// With the name to ask "after" for the next page, or null.
    std::pair<std::vector<Record>, Json> page(bool snapshots) {
        const auto pool = arguments_.parsed("pool", config::parse_pool_name);
        const auto volume = arguments_.parsed("volume", VolumeName::parse_volume);
        const auto name = arguments_.parsed("name", config::parse_plain_name);
        const auto after = arguments_.parsed("after", VolumeName::parse);
        const size_t limit = arguments_.number("limit", 1, longest_page).value_or(longest_page);
        arguments_.finish();
        if (pool) {
            check_pool(*pool);
            parts_.pools.require(*pool);
        }
        const auto is_wanted = [&](const Record& record) {
            const VolumeName& its = record.name;
            return its.is_snapshot() == snapshots && caller_.may_use(its.pool) &&
                   (!pool || its.pool == *pool) && (!volume || its.volume() == *volume) &&
                   (!name || (snapshots ? its.snapshot : its.name) == *name) && (!after || its > *after);
        };
        std::vector<Record> records = parts_.catalog.select(is_wanted, limit + 1);
        if (records.size() <= limit) return {records, Json()};
        records.pop_back();
        return {records, records.back().name.text()};
    }

    Json remove(const VolumeName& name) {
        finish();
        return outcome(parts_.provisioner.remove(name, dry_run_), "delete " + name.text());
    }

    Json outcome(bool changed, const std::string& effect) const {
        if (dry_run_) return rpc::forecast(changed, effect);
        if (changed)
            log::info("{} has asked to {}; done",
                      caller_.client ? "client " + quote(caller_.client->name) : "root", effect);
        return {{"changed", changed}};
    }

    Record record_of(const VolumeName& name) const {
        if (std::optional<Record> record = parts_.catalog.find(name)) return std::move(*record);
        throw Refusal(Refusal::Kind::not_found, name.text() + " has just been deleted");
    }

    Json with_volume(bool changed, const std::string& effect, const VolumeName& name) const {
        Json result = outcome(changed, effect);
        if (dry_run_) return result;
        const Record record = record_of(name);
        result["volume"] = volume_view(record, parts_.daemon.served(record), caller_);
        return result;
    }

    const Parts& parts_;
    const Caller& caller_;
    rpc::Arguments& arguments_;
    bool dry_run_ = false;
};

const std::map<std::string_view, Json (Request::*)()> commands{
    {"pool_list", &Request::list_pools},
    {"volume_list", &Request::list_volumes},
    {"volume_create", &Request::create_volume},
    {"volume_resize", &Request::resize_volume},
    {"volume_delete", &Request::delete_volume},
    {"volume_attach", &Request::attach_volume},
    {"volume_detach", &Request::detach_volume},
    {"snapshot_list", &Request::list_snapshots},
    {"snapshot_create", &Request::create_snapshots},
    {"snapshot_delete", &Request::delete_snapshot}};

}  // namespace

bool is_command(std::string_view name) {
    return commands.contains(name);
}

Json run_command(const Parts& parts, const Caller& caller, const std::string& command,
                 rpc::Arguments& arguments) {
    if (!is_command(command)) bad_request("unknown command " + quote(command));
    Request request(parts, caller, arguments);
    return (request.*commands.at(command))();
}

}  // namespace nvmeofd::volumes
