#include "tests/sim/harness/raw_connection.hpp"

#include "nvmf/spec/status.hpp"

namespace nvmeofd::sim {

Bytes operator+(Bytes first, const Bytes& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

RawConnection::RawConnection(World& world, unsigned host, uint16_t port)
    : world_(world),
      host_(host),
      socket_(net::Socket::connect(route_of(host, 1).target.with_port(port), route_of(host, 1).source)) {
    world_.settle();
}

bool RawConnection::send(const Bytes& bytes) {
    for (std::span rest(bytes); !rest.empty();) {
        const ssize_t sent = socket_.send(rest);
        if (sent <= 0) return false;
        rest = rest.subspan(sent);
        world_.settle();
    }
    return true;
}

void RawConnection::read_all() {
    std::array<std::byte, 64 * KiB> buffer;
    for (world_.settle(); !ended_; world_.settle()) {
        const ssize_t count = socket_.receive(buffer);
        if (net::would_block(count)) return;
        ended_ = count <= 0;
        if (count > 0) input_.insert(input_.end(), buffer.begin(), buffer.begin() + count);
    }
}

Bytes RawConnection::next_pdu() {
    read_all();
    if (input_.size() < sizeof(pdu::Header)) return {};
    const uint32_t size = pdu::load<pdu::Header>(input_.data()).bytes;
    if (input_.size() < size) return {};
    Bytes bytes(input_.begin(), input_.begin() + size);
    input_.erase(input_.begin(), input_.begin() + size);
    return bytes;
}

bool RawConnection::ended() {
    read_all();
    return ended_;
}

pdu::Initialization RawConnection::initialize(uint8_t digests, uint8_t alignment) {
    initialized_ = true;
    framing_.digests = digests;
    send(bytes_of(
        pdu::Initialization{.header = pdu::Initialization::header_for(pdu::PduType::connection_request),
                            .alignment = alignment,
                            .digests = digests}));
    return expect<pdu::Initialization>(pdu::PduType::connection_response);
}

spec::Completion RawConnection::connect(uint16_t queue_id, uint16_t controller_id, const std::string& nqn,
                                        uint8_t attributes) {
    if (!initialized_) initialize();
    auto command = std::bit_cast<spec::ConnectCommand>(host::command::connect(queue_id, 31));
    command.attributes = attributes;
    send(capsule(std::bit_cast<spec::Command>(command),
                 host::command::connect_data(identity_of(host_), nqn, controller_id)));
    return response();
}

Bytes RawConnection::capsule(spec::Command command, const Bytes& data, uint32_t bytes) const {
    command.sgl = data.empty() ? spec::Sgl::transport(bytes) : spec::Sgl::in_capsule(0, data.size());
    return framed(pdu::CommandPdu{{pdu::PduType::command}, command}, data);
}

Bytes RawConnection::data_for(const pdu::DataPdu& request, const Bytes& data, uint32_t offset) const {
    return framed(pdu::DataPdu{{pdu::PduType::host_data},
                               request.command_id,
                               request.tag,
                               offset,
                               static_cast<uint32_t>(data.size())},
                  data);
}

spec::Completion RawConnection::response() {
    const auto answer = expect<pdu::ResponsePdu>(pdu::PduType::response);
    if (answer.header.type == pdu::PduType::response) return answer.completion;
    return {.status_and_phase = spec::status::path_error << 1};
}

}  // namespace nvmeofd::sim
