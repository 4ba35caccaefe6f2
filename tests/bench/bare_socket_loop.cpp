// The ceiling on TCP: a target that moves a null disk's bytes and checks nothing. For each socket that is
// ready it makes one recv() and one sendmsg(), from one buffer. It answers just enough for `nvmeofctl perf`.
//
//     bare_socket_loop PORT

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <nvme/types.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <vector>

#include "nvmf/spec/tcp.hpp"

namespace {

using namespace nvmeofd;
namespace pdu = spec::tcp;

constexpr uint32_t capsule_bytes = 16 * KiB;
constexpr size_t most_commands = 256;

std::array<std::byte, MiB> disk_contents;

void require(bool holds, const char* what) {
    if (holds) return;
    std::perror(what);
    _exit(1);
}

void* identify(uint8_t kind) {
    static nvme_id_ctrl controller{.mdts = 8,
                                   .cntlid = 1,
                                   .maxcmd = most_commands,
                                   .nn = 1,
                                   .sgls = 1 << 20 | 1,
                                   .ioccsz = 4 + capsule_bytes / 16};
    static nvme_id_ns space{.nsze = 1 << 21, .lbaf = {{.ds = 9}}};
    static nvme_ns_list active{{1}};
    if (kind == NVME_IDENTIFY_CNS_CTRL) return &controller;
    if (kind == NVME_IDENTIFY_CNS_NS) return &space;
    return kind == NVME_IDENTIFY_CNS_NS_ACTIVE_LIST ? static_cast<void*>(&active) : disk_contents.data();
}

class Connection {
public:
    explicit Connection(int socket) : socket_(socket) {}

    /// Returns false once the host has left.
    bool serve() {
        const ssize_t count = recv(socket_, &input_[held_], input_.size() - held_, 0);
        if (count <= 0) return false;
        const std::byte* next = input_.data();
        const std::byte* const end = next + held_ + count;
        pieces_ = answers_ = 0;
        while (end - next >= ssize_t{sizeof(pdu::Header)}) {
            const auto header = pdu::load<pdu::Header>(next);
            if (end - next < header.bytes) break;
            header.type == pdu::PduType::command ? answer(pdu::load<pdu::CommandPdu>(next).command)
                                                 : initialize();
            next += header.bytes;
        }
        held_ = end - next;
        std::memmove(input_.data(), next, held_);
        const msghdr message{.msg_iov = output_.data(), .msg_iovlen = pieces_};
        return pieces_ == 0 || sendmsg(socket_, &message, MSG_NOSIGNAL) > 0;  // it waits until all is taken
    }

private:
    struct Answer {
        pdu::DataPdu data;
        pdu::ResponsePdu response;
    };

    void initialize() {
        static pdu::Initialization response{
            .header = pdu::Initialization::header_for(pdu::PduType::connection_response), .limit = MiB};
        output_[pieces_++] = {&response, sizeof response};
    }

    void answer(const spec::Command& command) {
        Answer& answer = headers_[answers_++];
        answer.response = {{pdu::PduType::response, 0, 24, 0, 24}, {.command_id = command.id}};
        void* data = disk_contents.data();
        if (command.is_fabrics() || is_admin_) [[unlikely]] {
            answer.response.completion.result = administer(command, data);
        }
        if (const uint32_t bytes = command.sends_data() ? 0 : command.sgl.length()) {
            answer.data = {
                {pdu::PduType::controller_data, pdu::last_pdu, 24, 24, 24 + bytes}, command.id, 0, 0, bytes};
            output_[pieces_++] = {&answer.data, sizeof answer.data};
            output_[pieces_++] = {data, bytes};
        }
        output_[pieces_++] = {&answer.response, sizeof answer.response};
    }

    uint64_t administer(const spec::Command& command, void*& data) {
        if (!command.is_fabrics()) {
            if (command.opcode == nvme_admin_identify) data = identify(command.cdw10);
            return command.cdw11;  // as many queues as were asked for
        }
        if (command.fabrics_type() == nvme_fabrics_type_connect) is_admin_ = command.cdw10 >> 16 == 0;
        if (command.fabrics_type() != nvme_fabrics_type_property_get) return 1;
        return command.cdw11 == NVME_REG_CAP ? uint64_t{1} << 37 | 1 << 24 | (most_commands - 1)
                                             : 1 | NVME_CSTS_SHST_CMPLT << 2;  // ready, and shut down
    }

    int socket_;
    bool is_admin_ = false;
    size_t held_ = 0;
    size_t pieces_ = 0;
    size_t answers_ = 0;
    std::vector<std::byte> input_ = std::vector<std::byte>(256 * KiB);
    std::array<Answer, most_commands> headers_;
    std::array<iovec, 3 * most_commands> output_{};
};

}  // namespace

int main(int count, char** arguments) {
    require(count == 2, "usage: bare_socket_loop PORT");
    const sockaddr_in address{AF_INET, htons(std::stoi(arguments[1])), {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const int on = 1;
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    require(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "bind");
    require(listen(listener, SOMAXCONN) == 0, "listen");
    const int epoll = epoll_create1(0);
    const auto watch = [epoll](int socket) {
        epoll_event event{.events = EPOLLIN, .data = {.fd = socket}};
        require(epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event) == 0, "epoll_ctl");
    };
    watch(listener);
    std::fputs("listening\n", stderr);

    std::map<int, Connection> connections;
    for (std::array<epoll_event, 64> events{};;) {
        const int ready = epoll_wait(epoll, events.data(), events.size(), -1);
        for (const epoll_event& event : std::span(events).first(std::max(ready, 0))) {
            const int socket = event.data.fd;
            if (socket == listener) {
                const int accepted = accept(listener, nullptr, nullptr);
                watch(accepted);
                connections.emplace(accepted, accepted);
            } else if (!connections.at(socket).serve()) {
                connections.erase(socket);
                close(socket);
            }
        }
    }
}
