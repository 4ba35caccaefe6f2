#include "ctl/doctor/flow_control.hpp"

#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/file_descriptor.hpp"

namespace nvmeofd::doctor {
namespace {

using Bytes = std::span<const std::byte>;

/// The payload of the attribute `type` among `attributes`, or nothing.
Bytes find_attribute(Bytes attributes, unsigned type) {
    while (attributes.size() >= sizeof(nlattr)) {
        nlattr header{};
        std::memcpy(&header, attributes.data(), sizeof header);
        if (header.nla_len < sizeof header || header.nla_len > attributes.size()) break;
        if ((header.nla_type & NLA_TYPE_MASK) == type) {
            return attributes.subspan(sizeof header, header.nla_len - sizeof header);
        }
        attributes = attributes.subspan(std::min<size_t>(NLA_ALIGN(header.nla_len), attributes.size()));
    }
    return {};
}

}  // namespace

std::optional<uint8_t> parse_flow_control(Bytes reply) {
    constexpr size_t headers = NLMSG_SPACE(sizeof(dcbmsg));
    if (reply.size() < headers) return std::nullopt;
    nlmsghdr header{};
    std::memcpy(&header, reply.data(), sizeof header);
    if (header.nlmsg_type != RTM_GETDCB) return std::nullopt;
    const Bytes pfc =
        find_attribute(find_attribute(reply.subspan(headers), DCB_ATTR_IEEE), DCB_ATTR_IEEE_PFC);
    if (pfc.size() < sizeof(ieee_pfc)) return std::nullopt;
    return static_cast<uint8_t>(pfc[offsetof(ieee_pfc, pfc_en)]);
}

std::optional<uint8_t> query_flow_control(const std::string& interface) {
    struct {
        nlmsghdr header;
        dcbmsg message;
        nlattr attribute;
        char name[IFNAMSIZ];
    } request{.header = {.nlmsg_len = sizeof request, .nlmsg_type = RTM_GETDCB, .nlmsg_flags = NLM_F_REQUEST},
              .message = {.dcb_family = AF_UNSPEC, .cmd = DCB_CMD_IEEE_GET},
              .attribute = {.nla_len = sizeof(nlattr) + IFNAMSIZ, .nla_type = DCB_ATTR_IFNAME}};
    interface.copy(request.name, IFNAMSIZ - 1);

    const FileDescriptor route(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
    if (!route || send(route.get(), &request, sizeof request, 0) < 0) return std::nullopt;
    std::array<std::byte, 16384> reply{};
    // The kernel queues its answer before send() returns.
    const ssize_t length = recv(route.get(), reply.data(), reply.size(), MSG_DONTWAIT);
    if (length < 0) return std::nullopt;
    return parse_flow_control(Bytes(reply).first(length));
}

}  // namespace nvmeofd::doctor
