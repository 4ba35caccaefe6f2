#include "ctl/tools/session.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>
#include <boost/uuid/string_generator.hpp>

#include <algorithm>
#include <fstream>
#include <set>

#include "config/keys.hpp"
#include "core/endpoint.hpp"
#include "core/text.hpp"
#include "core/uuid.hpp"
#include "nvmf/host/controller.hpp"

namespace nvmeofd::tools {
namespace {

/// The first word of a small file; empty if it cannot be read.
std::string first_word(const std::string& path) {
    std::ifstream file(path);
    std::string word;
    file.width(1024);
    file >> word;
    return word;
}

/// A version 4 UUID that is always the same for one `seed` and does not give it away.
spec::HostId derive_uuid(const std::string& seed) {
    const std::string input = "nvmeofctl host " + seed;
    std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
    SHA256(reinterpret_cast<const uint8_t*>(input.data()), input.size(), digest.data());
    spec::HostId uuid;
    std::copy_n(digest.begin(), uuid.size(), uuid.begin());
    return version_4_uuid(uuid);
}

std::optional<spec::HostId> parse_host_id(std::string text) {
    std::erase(text, '-');
    try {
        if (text.size() != 2 * sizeof(spec::HostId)) return std::nullopt;
        return std::bit_cast<spec::HostId>(boost::uuids::string_generator()(text));
    } catch (const std::runtime_error&) {
        return std::nullopt;
    }
}

/// The host NQN and id that nvme-cli uses on this machine, so that a target treats both alike.
host::Identity machine_identity() {
    if (const std::string nqn = first_word("/etc/nvme/hostnqn"); !nqn.empty()) {
        return {nqn, parse_host_id(first_word("/etc/nvme/hostid")).value_or(derive_uuid(nqn))};
    }
    const spec::HostId id =
        derive_uuid(first_word("/etc/machine-id") + first_word("/proc/sys/kernel/hostname"));
    return {uuid_nqn(id), id};
}

std::optional<auth::Credentials> read_credentials(const TargetOptions& options) {
    if (options.dhchap_key_file.empty()) {
        if (options.dhchap_ctrl_key_file.empty()) return std::nullopt;
        throw Error("a controller key needs a host key as well");
    }
    auth::Credentials credentials{.host_key = config::read_key_file(options.dhchap_key_file)};
    if (!options.dhchap_ctrl_key_file.empty())
        credentials.controller_key = config::read_key_file(options.dhchap_ctrl_key_file);
    return credentials;
}

host::Route route_to(const TargetOptions& options) {
    std::string_view address = options.address;
    const Transport transport = take_scheme(address);
    host::Route route{.target = Address::look_up(address, default_port),
                      .source = options.source.empty() ? Address() : Address::parse(options.source),
                      .type_of_service = options.tos,
                      .transport = transport,
                      .tcp = {.header_digest = options.header_digest,
                              .data_digest = options.data_digest,
                              .identity_version = static_cast<auth::IdentityVersion>(options.tls_identity)}};
    if (!route.is_tcp() && (options.header_digest || options.data_digest || !options.tls_key_file.empty()))
        throw Error("digests and TLS are only for TCP; write the address as tcp://" + printable(address));
    if (!options.tls_key_file.empty())
        route.tcp.tls = {config::read_key_file(options.tls_key_file, auth::tls_format),
                         options.tls_derivation};
    return route;
}

void check_nqn_length(const std::string& nqn) {
    if (nqn.size() <= spec::max_nqn_bytes) return;
    throw Error(fmt::format("the NQN {} is longer than {} bytes", quote(nqn), spec::max_nqn_bytes));
}

/// Checks the options and reads the files that they name. Throws Error.
host::ControllerOptions controller_options(const TargetOptions& options) {
    if (options.timeout <= Duration::zero() || options.timeout > std::chrono::hours(24)) {
        throw Error("the timeout must be above zero and at most a day");
    }
    host::ControllerOptions result{
        .route = route_to(options),
        .subsystem_nqn = options.subsystem_nqn,
        .identity = machine_identity(),
        .credentials = read_credentials(options),
        // Long enough for this thread to register gigabytes between two Keep Alives.
        .keep_alive = std::chrono::seconds(30),
        .timeout = options.timeout,
    };
    if (!options.host_nqn.empty() && options.host_nqn != result.identity.nqn) {
        result.identity = {options.host_nqn, derive_uuid(options.host_nqn)};
    }
    check_nqn_length(result.identity.nqn);
    check_nqn_length(result.subsystem_nqn);
    return result;
}

/// Waking up costs more than a fast target takes to answer.
constexpr Duration longest_spin = std::chrono::microseconds(100);

rdma::Provider provider_named(const std::string& name) {
    if (const std::optional<rdma::Provider> provider = rdma::parse_provider(name)) return *provider;
    throw Error(fmt::format("there is no provider {}: choose auto, verbs, verbs_ex or mlx5_dv", quote(name)));
}

struct Offer {
    std::string nqn;
    Address address;
};

/// The subsystems on the transport that was asked; first those at the same address.
std::vector<Offer> offers_in(const std::vector<host::DiscoveryLog>& logs, const host::Route& asked) {
    std::vector<Offer> offers;
    for (const host::DiscoveryLog& log : logs) {
        for (const host::DiscoveryEntry& entry : log.entries) {
            if (entry.subtype != NVME_NQN_NVME || !entry.is_on(asked.transport)) continue;
            Address address = entry.ip_address.with_scope(log.service.scope());
            if (address.is_wildcard()) address = log.service.with_port(address.port());
            offers.push_back({entry.nqn, address});
        }
    }
    std::stable_partition(offers.begin(), offers.end(),
                          [&](const Offer& offer) { return offer.address == asked.target; });
    return offers;
}

}  // namespace

Session::Session(const TargetOptions& options)
    : options_(controller_options(options)),
      provider_(provider_named(options.provider)),
      nsid_(options.nsid) {}

host::Host& Session::initiator() {
    const host::HostOptions options{.provider = provider_, .event_interval = std::chrono::milliseconds(1)};
    if (!host_) host_ = std::make_unique<host::Host>(poller_, random_, options);
    return *host_;
}

void Session::wait() {
    while (!std::exchange(finished_, false)) poller_.run(Spin(longest_spin));
}

void Session::finish() {
    finished_ = true;
    poller_.stop();
}

std::vector<host::DiscoveryLog> Session::discover(PassHandler passed) {
    std::vector<host::DiscoveryLog> logs;
    const auto done = [&](std::vector<host::DiscoveryLog> found) {
        logs = std::move(found);
        finish();
    };
    const host::Discovery discovery(initiator(), options_, {done, std::move(passed)});
    wait();
    return logs;
}

void Session::choose_subsystem(const std::vector<host::DiscoveryLog>& logs, bool must_be_unique) {
    std::vector<Offer> offers = offers_in(logs, options_.route);
    if (!options_.subsystem_nqn.empty()) {
        std::erase_if(offers, [&](const Offer& offer) { return offer.nqn != options_.subsystem_nqn; });
        if (offers.empty()) return;  // an unlisted subsystem may still accept Connect
    }
    if (offers.empty()) {
        throw StepFailed({host::Step::discovery,
                          fmt::format("the target offers no subsystem to the host {}: add that NQN to a "
                                      "subsystem's hosts",
                                      quote(options_.identity.nqn))});
    }
    std::set<std::string> names;
    for (const Offer& offer : offers) names.insert(quote(offer.nqn));
    if (must_be_unique && names.size() > 1) {
        throw StepFailed({host::Step::discovery,
                          fmt::format("name the subsystem to write to: {}", fmt::join(names, ", "))});
    }
    options_.subsystem_nqn = offers.front().nqn;
    options_.route.target = offers.front().address;
}

host::Controller& Session::connect(uint16_t io_queues, uint16_t depth, const PassHandler& passed) {
    options_.io_queues = io_queues;
    options_.depth = depth;
    host::ControllerEvents events;
    events.ready = [this] { finish(); };
    // Later failures reach the waiting caller through its commands.
    events.failed = [this](const host::Failure& failure, bool) {
        if (failure.step != host::Step::running) finish();
    };
    if (passed)
        events.passed = [this, passed](host::Step step) { passed(step, controller_->admin().path()); };
    controller_ = std::make_unique<host::Controller>(initiator(), options_, std::move(events));
    controller_->connect();
    wait();
    if (const std::optional<host::Failure>& failure = controller_->failure()) throw StepFailed(*failure);
    device_ = controller_->device();
    if (controller_->admin().closed())
        throw StepFailed({host::Step::running, "the connection ended as soon as it was made"});
    return *controller_;
}

void Session::throw_failed(const host::Reply& reply, host::Step step, std::string_view what) {
    host::Failure failure = reply.failure(step, what);
    const std::optional<host::Failure>& cause = controller_->failure();
    if (!reply.answered && cause) failure.reason += ": " + cause->reason;
    throw StepFailed(std::move(failure));
}

std::vector<std::byte> Session::identify(uint8_t structure, uint32_t nsid) {
    host::Reply reply;
    std::vector<std::byte> page;
    controller_->admin().fetch(host::command::identify(structure, nsid), host::identify_bytes,
                               [&](const host::Reply& answer, std::span<const std::byte> data) {
                                   reply = answer;
                                   page.assign(data.begin(), data.end());
                                   finish();
                               });
    wait();
    if (!reply.ok()) throw_failed(reply, host::Step::identify, "Identify");
    return page;
}

Namespace Session::find_namespace(bool must_be_unique) {
    uint32_t nsid = nsid_;
    try {
        if (nsid == 0) {
            const auto active = host::parse_namespace_list(identify(NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0));
            if (active.empty()) throw Error("the subsystem shows this host no namespace");
            if (must_be_unique && active.size() > 1) {
                throw Error(fmt::format("name the namespace to write to: {}", fmt::join(active, ", ")));
            }
            nsid = active.front();
        }
        const host::NamespaceInfo info = host::parse_namespace(identify(NVME_IDENTIFY_CNS_NS, nsid));
        if (info.metadata_bytes) throw Error("its blocks carry metadata, which this tool does not support");
        return Namespace{nsid, info};
    } catch (const StepFailed&) {
        throw;
    } catch (const Error& error) {
        throw StepFailed({host::Step::identify,
                          nsid ? fmt::format("namespace {}: {}", nsid, error.what()) : error.what()});
    }
}

host::Reply Session::execute(const spec::Command& command, host::Buffer buffer, host::Placement placement,
                             std::string_view what) {
    host::Reply reply;
    controller_->io(0).submit({command, buffer,
                               [&](const host::Reply& answer) {
                                   reply = answer;
                                   finish();
                               },
                               placement});
    wait();
    if (!reply.answered) throw_failed(reply, host::Step::running, what);
    return reply;
}

void Session::shut_down() {
    if (!controller_) return;
    std::optional<host::Failure> failure;
    controller_->shut_down([&](const std::optional<host::Failure>& result) {
        failure = result;
        finish();
    });
    wait();
    if (failure) throw StepFailed(*failure);
}

}  // namespace nvmeofd::tools
