#include "ctl/tools/probe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "core/text.hpp"
#include "core/units.hpp"
#include "ctl/tools/report.hpp"
#include "ctl/tools/session.hpp"

namespace nvmeofd::tools {
namespace {

using host::Step;

/// Several packets of RDMA's largest MTU.
constexpr uint64_t probe_read_bytes = 16 * KiB;
constexpr uint32_t largest_mtu_bytes = 4 * KiB;

std::string describe_protection(const host::TcpOptions& tcp) {
    return fmt::format("{}{}{}", tcp.tls ? ", TLS 1.3" : "", tcp.header_digest ? ", header digest" : "",
                       tcp.data_digest ? ", data digest" : "");
}

std::string describe_path(const host::Path& path) {
    if (path.device.empty()) return "from " + path.source.host();
    std::string text = fmt::format("from {} on {}, provider {}", path.source.host(), path.device,
                                   rdma::to_string(path.provider));
    if (path.mtu_bytes) text += fmt::format(", path MTU {}", *path.mtu_bytes);
    if (path.traffic_class) text += fmt::format(", traffic class {}", *path.traffic_class);
    return text;
}

class Probe {
public:
    explicit Probe(const TargetOptions& options) : json_(options.json), session_(options) {
        report_.address = session_.address();
        report_.host_nqn = session_.options().identity.nqn;
    }

    int run() {
        try {
            run_steps();
        } catch (const StepFailed& error) {
            fail(error.failure);
        } catch (const Error& error) {
            fail({Step::running, error.what()});
        }
        report_.subsystem_nqn = session_.options().subsystem_nqn;
        if (json_) fmt::print("{}", to_json(report_));
        return report_.ok() ? 0 : 1;
    }

private:
    void run_steps() {
        discover();
        host::Controller& controller = connect();
        current_ = "namespace";
        const Namespace space = session_.find_namespace(false);
        note(current_, Verdict::ok,
             fmt::format("{}: {} in blocks of {}{}", space.nsid,
                         format_bytes(space.info.blocks * space.info.block_bytes),
                         format_bytes(space.info.block_bytes), space.info.read_only ? ", read-only" : ""));
        read(controller, space);
        send(controller, space);
        current_ = {};
        session_.shut_down();
        note("shutdown", Verdict::ok);
    }

    void discover() {
        report_.discovery =
            session_.discover([this](Step step, const host::Path& path) { reached(step, path); });
        const std::optional<host::Failure>& failure = report_.discovery.front().failure;
        // Other targets have no TLS key for discovery unless they are given one.
        const bool may_lack_key =
            session_.options().route.tcp.tls && !session_.options().subsystem_nqn.empty();
        if (failure && failure->step < Step::fabrics_connect && !may_lack_key) throw StepFailed(*failure);
        current_ = "discovery";
        // A subsystem that was named can do without discovery.
        if (failure && session_.options().subsystem_nqn.empty()) throw StepFailed(*failure);
        for (const host::DiscoveryLog& log : report_.discovery) {
            const std::string outcome =
                log.failure ? log.failure->reason : fmt::format("{} listed", log.entries.size());
            note(current_, log.failure ? Verdict::warning : Verdict::ok,
                 fmt::format("at {}: {}", log.service.to_string(), outcome));
            if (!json_) fmt::print("{}", to_text(log));
        }
        session_.choose_subsystem(report_.discovery, false);
        current_ = {};
    }

    void reached(Step step, const host::Path& path) {
        if (step == Step::route) note(host::to_string(step), Verdict::ok, describe_path(path));
        const host::Route& route = session_.options().route;
        if (step == host::connect_step(route.transport))
            note(host::to_string(step), Verdict::ok,
                 route.target.to_string() + describe_protection(route.tcp));
    }

    host::Controller& connect() {
        const bool moved = session_.options().route.target != report_.discovery.front().service;
        return session_.connect(1, 1, [this, moved](Step step, const host::Path& path) {
            if (step >= Step::fabrics_connect)
                return note(host::to_string(step), Verdict::ok, detail_of(step));
            if (moved) reached(step, path);
        });
    }

    std::string detail_of(Step step) {
        const host::ControllerOptions& options = session_.options();
        if (step == Step::fabrics_connect) {
            return fmt::format("{} as {}", quote(options.subsystem_nqn), quote(options.identity.nqn));
        }
        if (step == Step::authenticate) {
            return options.credentials && options.credentials->controller_key ? "DH-HMAC-CHAP, mutual"
                                                                              : "DH-HMAC-CHAP, one-way";
        }
        if (step != Step::identify) return {};
        const host::ControllerInfo& info = session_.controller().info();
        return fmt::format("model {}, serial {}, firmware {}, transfers up to {}", quote(info.model),
                           quote(info.serial), quote(info.firmware), format_bytes(info.max_transfer_bytes));
    }

    void read(host::Controller& controller, const Namespace& space) {
        current_ = "read";
        const uint64_t wanted = std::min<uint64_t>(probe_read_bytes, controller.info().max_transfer_bytes);
        const auto blocks = static_cast<uint32_t>(
            std::clamp<uint64_t>(wanted / space.info.block_bytes, 1, space.info.blocks));
        const host::BufferPool buffers(session_.device(), 1, size_t{blocks} * space.info.block_bytes);
        const host::Reply reply =
            session_.execute(host::command::blocks(nvme_cmd_read, space.nsid, 0, blocks), buffers[0]);
        if (!reply.ok()) throw StepFailed(reply.failure(Step::running, "the read"));
        note(current_, Verdict::ok, fmt::format("{} from block 0", format_bytes(buffers[0].size())));
    }

    /// The read has shown that full packets come from the target. This sends one to it without
    /// writing: Dataset Management with 256 empty ranges and no attribute asks for nothing.
    void send(host::Controller& controller, const Namespace& space) {
        current_ = "full_mtu";
        const host::BufferPool ranges(session_.device(), 1, largest_mtu_bytes);
        const host::Reply reply = session_.execute({.opcode = nvme_cmd_dsm,
                                                    .nsid = space.nsid,
                                                    .cdw10 = largest_mtu_bytes / sizeof(nvme_dsm_range) - 1},
                                                   ranges[0]);
        // In a capsule the data has arrived whatever the status.
        if (reply.ok() || controller.info().in_capsule_bytes >= largest_mtu_bytes) {
            return note(current_, Verdict::ok, "full-size packets pass in both directions");
        }
        note(current_, Verdict::warning, "full-size packets come from the target; it would not fetch any");
    }

    void fail(const host::Failure& failure) {
        std::string reason = failure.reason;
        if (failure.connection_ended && (failure.step == Step::identify || failure.step == Step::running)) {
            reason +=
                "; small packets got through and this step needs large ones, so compare the MTU of "
                "both ends and of every switch";
        }
        note(current_.empty() ? host::to_string(failure.step) : current_, Verdict::failed, reason);
    }

    void note(std::string_view name, Verdict verdict, std::string detail = {}) {
        report_.steps.push_back({std::string(name), verdict, std::move(detail)});
        if (json_) return;
        fmt::print("{}", to_text(report_.steps.back()));
        std::fflush(stdout);
    }

    bool json_;
    Session session_;
    ProbeReport report_;
    std::string_view current_;  ///< our own name for the step under way, if the initiator has none
};

}  // namespace

int run_probe(const TargetOptions& options) {
    return Probe(options).run();
}

}  // namespace nvmeofd::tools
