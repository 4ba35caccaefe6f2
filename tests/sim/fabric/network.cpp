#include "tests/sim/fabric/network.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>

#include "core/error.hpp"

namespace nvmeofd::sim {
namespace {

Network* installed = nullptr;

constexpr size_t most_violations_kept = 20;

}  // namespace

Ip Ip::parse(const std::string& text) {
    Ip ip{.family = text.find(':') == std::string::npos ? sa_family_t{AF_INET} : sa_family_t{AF_INET6}};
    if (inet_pton(ip.family, text.c_str(), ip.bytes.data()) != 1) throw Error(text + " is not an IP address");
    return ip;
}

Ip Ip::of(const sockaddr& address) {
    Ip ip{.family = address.sa_family};
    if (ip.family == AF_INET) {
        std::memcpy(ip.bytes.data(), &reinterpret_cast<const sockaddr_in&>(address).sin_addr, 4);
    } else if (ip.family == AF_INET6) {
        std::memcpy(ip.bytes.data(), &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, 16);
    }
    return ip;
}

sockaddr_storage Ip::with_port(uint16_t port) const {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&v4.sin_addr, bytes.data(), 4);
    std::memcpy(&v6.sin6_addr, bytes.data(), 16);
    sockaddr_storage storage{};
    if (family == AF_INET) std::memcpy(&storage, &v4, sizeof v4);
    if (family == AF_INET6) std::memcpy(&storage, &v6, sizeof v6);
    return storage;
}

std::string Ip::text() const {
    std::array<char, INET6_ADDRSTRLEN> room{};
    return inet_ntop(family, bytes.data(), room.data(), room.size());
}

bool Ip::shares_subnet_with(const Ip& other) const {
    return family == other.family && std::memcmp(&bytes, &other.bytes, family == AF_INET ? 3 : 8) == 0;
}

uint16_t port_of(const sockaddr& address) {
    static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
    return ntohs(reinterpret_cast<const sockaddr_in&>(address).sin_port);
}

int Signal::open() {
    descriptor_ = FileDescriptor(eventfd(0, EFD_CLOEXEC));
    if (!descriptor_) throw_errno("the fabric cannot create an event descriptor");
    return descriptor_.get();
}

void Signal::set(bool readable) {
    if (!descriptor_ || std::exchange(readable_, readable) == readable) return;
    eventfd_t count = 1;
    if (readable ? eventfd_write(descriptor_.get(), count) : eventfd_read(descriptor_.get(), &count)) {
        violation("a channel's descriptor was read or closed behind the library's back");
    }
}

bool Signal::blocks() {
    if (blocking_) blocking_ = !(fcntl(descriptor_.get(), F_GETFL) & O_NONBLOCK);
    return blocking_;
}

void install(Network* instance) {
    NVMEOFD_ASSERT(!installed != !instance);
    installed = instance;
}

Network& network() {
    NVMEOFD_ASSERT(installed);
    return *installed;
}

Call::Call(const char* name) : lock_(network().mutex) {
    network().current_call = name;
}

bool Call::on(const Object& object, std::string_view detail) const {
    if (auto& calls = network().calls) {
        calls->push_back({object.nic ? object.nic->name : "",
                          fmt::format("{}{}{}", network().current_call, detail.empty() ? "" : " ", detail)});
    }
    return is_alive(object);
}

void record_violation(const std::string& text) {
    std::vector<std::string>& violations = network().violations;
    if (violations.size() == most_violations_kept) return;
    violations.push_back(fmt::format("{}: {}", network().current_call, text));
    // At once, as the program may not survive what it has just done.
    fmt::print(stderr, "fabric violation: {}\n", violations.back());
}

bool is_alive(const Object& object) {
    if (!object.alive) violation("use after destroy");
    return object.alive;
}

int retire(const Call& call, Object& object, int& census) {
    if (!call.on(object)) return EINVAL;
    if (object.users) {
        violation("{} objects still use it", object.users);
        return EBUSY;
    }
    object.alive = false;
    --census;
    return 0;
}

int failure(Fault fault, const Device* device) {
    const bool is_post = fault == Fault::post_send || fault == Fault::post_receive;
    if (device && device->removed) return is_post ? 0 : EIO;  // posting never enters the kernel
    const size_t due = std::erase_if(network().faults, [&](Network::PlannedFault& planned) {
        const bool applies = planned.device.empty() || (device && planned.device == device->name);
        return planned.fault == fault && applies && --planned.countdown == 0;
    });
    return due ? ENOMEM : 0;
}

std::nullptr_t null_with(int code) {
    errno = code;
    return nullptr;
}

int minus_one_with(int code) {
    if (code == 0) return 0;
    errno = code;
    return -1;
}

int nothing_to_read(Signal& signal, const Device* device) {
    if (device && device->removed) return EIO;
    if (signal.blocks()) violation("would block: there is no event, and the descriptor is not O_NONBLOCK");
    return EAGAIN;
}

}  // namespace nvmeofd::sim
