// Checks of TCP listeners.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.hpp"
#include "ctl/doctor/checks.hpp"

namespace nvmeofd::doctor {
namespace {

bool is_loopback(const Endpoint& endpoint) {
    return endpoint.address.starts_with("127.") || endpoint.address == "::1";
}

void check_tcp_address(Scan& scan, const Endpoint& endpoint) {
    const std::vector<std::string> reachable = reachable_addresses(scan.machine, endpoint);
    const auto local = std::ranges::find(scan.addresses, endpoint.address, &InterfaceAddress::address);
    if (is_loopback(endpoint)) {
        scan.note("listener", endpoint.text() + " is on loopback, which no other machine reaches",
                  "for other hosts, listen on the address of a network interface");
    } else if (!reachable.empty()) {
        scan.ok("listener",
                fmt::format("{} is reachable at {}", endpoint.text(), fmt::join(reachable, ", ")));
    } else if (local != scan.addresses.end()) {
        scan.error("listener", fmt::format("{} is on {}, which is down", endpoint.text(), local->interface),
                   "check the cable and the switch, and bring the interface up");
    } else {
        scan.error("listener",
                   endpoint.text() + (endpoint.is_wildcard()
                                          ? ": no interface that is up has an address of that family"
                                          : ": this machine does not have that address"),
                   "give an interface the address, or correct the listener");
    }
}

/// Unlike an RDMA fabric, a TCP port is often within reach of a whole site.
void check_exposure(Scan& scan, const config::Listener& listener) {
    if (listener.tls == Tls::required || is_loopback(listener.endpoint)) return;
    for (const config::Subsystem& subsystem : scan.config.subsystems) {
        if (!subsystem.allow_any_host || scan.config.requires_authentication(subsystem) ||
            !subsystem.is_served_on(listener))
            continue;
        scan.warning("exposure",
                     fmt::format("anyone who reaches {} can use the disks of {}", listener.endpoint.text(),
                                 quote(subsystem.nqn)),
                     "allow its hosts with keys and run `nvmeofctl deny --any-host`, or keep the port behind "
                     "a firewall");
    }
}

}  // namespace

void check_tcp(Scan& scan) {
    for (const config::Listener& listener : scan.config.listeners) {
        if (!listener.endpoint.is_tcp()) continue;
        check_tcp_address(scan, listener.endpoint);
        check_exposure(scan, listener);
    }
}

}  // namespace nvmeofd::doctor
