#include <cstddef>

#include "core/text.hpp"
#include "core/uuid.hpp"
#include "nvmf/target/commands.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

// The Connect command (section 6.3). Linux deletes a controller when a reconnect is refused with Do
// Not Retry, so only what an administrator or the host itself got wrong carries it.
namespace nvmeofd::target {
namespace {

/// SPDK's tools send an empty NQN unless they are given one. Such a host is named after its host id, as
/// nvme-cli would name it, so that logs, counts and reservations can tell one from another.
HostIdentity host_of(const nvmf_connect_data& data) {
    HostIdentity host{std::string(spec::text_of(data.hostnqn)), std::bit_cast<spec::HostId>(data.hostid)};
    if (host.nqn.empty()) host.nqn = uuid_nqn(host.id);
    return host;
}

class Connecting {
public:
    explicit Connecting(Request& request)
        : request_(request),
          queue_(*request.queue),
          target_(queue_.poll_group().target()),
          command_(std::bit_cast<spec::ConnectCommand>(request.command)),
          data_(payload_as<nvmf_connect_data>(request)),
          nqn_(spec::text_of(data_.subsysnqn)),
          host_(host_of(data_)),
          tls_key_(queue_.origin().tls ? std::optional(queue_.origin().tls->key) : std::nullopt) {}

    Status run() {
        if (queue_.subsystem()) return status::sequence_error;  // another Connect's data came first
        if (const Status wrong = check_fields()) return wrong;
        if (const Status wrong = check_connection()) return wrong;
        subsystem_ = target_.find(nqn_);
        if (const Status refusal = command_.queue_id == 0 ? create_controller() : join_controller())
            return refusal;

        request_.completion.result =
            controller_->id | (controller_->authenticates ? spec::connect_needs_authentication : 0);
        queue_.attach(subsystem_, controller_, command_);
        return status::success;
    }

private:
    Status refuse(Status status, std::string_view why) {
        if (queue_.poll_group().may_log()) {
            log::warning("refused host {} at {} a connection to {}: {}", quote(host_.nqn),
                         queue_.origin().peer, quote(nqn_), why);
        }
        return status;
    }

    Status refuse_field(size_t offset, std::string_view why, Status status = status::connect_invalid) {
        request_.completion.result = offset;
        return refuse(status, why);
    }

    Status refuse_data(size_t offset, std::string_view why, Status status = status::connect_invalid) {
        return refuse_field(offset | spec::connect_error_in_data, why, status);
    }

    Status check_fields() {
        if (command_.record_format != 0) return refuse(status::connect_format, "unknown record format");
        if (command_.queue_id != queue_.origin().queue_id) {
            return refuse_field(offsetof(spec::ConnectCommand, queue_id),
                                "its queue id differs from the connection's");
        }
        if (command_.last_entry == 0 || command_.last_entry >= queue_.origin().entries) {
            return refuse_field(offsetof(spec::ConnectCommand, last_entry),
                                "its queue size does not fit the connection");
        }
        if (host_.nqn.size() > spec::max_nqn_bytes) {
            return refuse_data(offsetof(nvmf_connect_data, hostnqn), "its NQN is too long");
        }
        return status::success;
    }

    Status check_connection() {
        const QueueOrigin& origin = queue_.origin();
        if (origin.only_discovery && nqn_ != spec::discovery_nqn)
            return refuse_subsystem(
                "this port serves only discovery; use the one that `nvme discover` lists");
        if (origin.tls && origin.tls->names != auth::TlsNames{host_.nqn, nqn_})
            return refuse_host("its TLS identity names another host or subsystem");
        return status::success;
    }

    Status refuse_subsystem(std::string_view why) {
        ++target_.refusals().unknown_subsystem;
        return refuse_data(offsetof(nvmf_connect_data, subsysnqn), why);
    }

    Status refuse_host(std::string why) {
        ++target_.refusals().host_not_allowed;
        if (spec::text_of(data_.hostnqn).empty())
            why += "; it sent no NQN, so give it one (SPDK: \"hostnqn:\" in the transport id) and allow that";
        return refuse(status::connect_invalid_host, why);
    }

    Status create_controller() {
        if (!subsystem_) return refuse_subsystem("there is no such subsystem");
        if (data_.cntlid != spec::any_controller) {
            return refuse_data(offsetof(nvmf_connect_data, cntlid), "it asked for a static controller");
        }
        controller_ = std::make_shared<Controller>();
        controller_->host = host_;
        controller_->port = queue_.origin().port;
        controller_->peer = queue_.origin().peer;
        controller_->since = queue_.poll_group().poller().now();
        controller_->admin = queue_.address();
        controller_->transport = queue_.origin().transport;
        controller_->tls_key = tls_key_;

        switch (subsystem_->admit(controller_)) {
        case Subsystem::Admission::admitted: break;
        case Subsystem::Admission::not_on_this_port:
            return refuse_subsystem("it is not served on this listener");
        case Subsystem::Admission::no_controller_id:
            return refuse(status::connect_busy,
                          "all its controller ids are in use; widen \"controller_ids\"");
        case Subsystem::Admission::host_not_allowed:
            return refuse_host("the host is not among the subsystem's \"hosts\", or is denied");
        case Subsystem::Admission::host_without_key:
            return refuse_host(
                "\"require_authentication\" is set, and the subsystem's \"hosts\" have no key for it");
        case Subsystem::Admission::tls_required:
            return refuse_host(
                "it has to use TLS, on a listener with \"tls\"; add --tls to \"nvme connect\"");
        case Subsystem::Admission::tls_key_replaced:
            return refuse(status::connect_busy, "its TLS key has been replaced since the handshake");
        }
        return status::success;
    }

    /// The controller may have ended since the host created it, and its id may have been reused. The host
    /// recovers from both by reconnecting, so Do Not Retry is not set.
    Status join_controller() {
        using Joining = Subsystem::Joining;
        constexpr Status try_again = status::code_of(status::connect_invalid);
        const Joining joining = !subsystem_
                                    ? Joining::no_controller
                                    : subsystem_->join(data_.cntlid, {host_, queue_.origin().port, tls_key_},
                                                       command_.queue_id, queue_.address(), controller_);
        switch (joining) {
        case Joining::joined: break;
        case Joining::no_controller:
        case Joining::wrong_host:
            return refuse_data(offsetof(nvmf_connect_data, cntlid), "it has no such controller", try_again);
        case Joining::other_security:
            return refuse(try_again, "its admin queue has another TLS key, or only one of the two uses TLS");
        case Joining::not_enabled: return refuse(status::sequence_error, "its controller is not enabled");
        case Joining::bad_queue_id:
            return refuse_field(offsetof(spec::ConnectCommand, queue_id),
                                "it was not granted that many queues");
        case Joining::queue_id_in_use:
            return refuse(status::code_of(status::sequence_error), "that queue is connected already");
        }
        return status::success;
    }

    Request& request_;
    Queue& queue_;
    Target& target_;
    const spec::ConnectCommand command_;
    const nvmf_connect_data data_;
    const std::string nqn_;
    const HostIdentity host_;
    const std::optional<auth::Key> tls_key_;
    std::shared_ptr<Subsystem> subsystem_;
    std::shared_ptr<Controller> controller_;
};

}  // namespace

CommandTask connect(Request& request) {
    if (const Status wrong = expect_data(request, sizeof(nvmf_connect_data))) co_return wrong;
    co_await receive(request, sizeof(nvmf_connect_data));
    const Status outcome = Connecting(request).run();
    co_return outcome;
}

}  // namespace nvmeofd::target
