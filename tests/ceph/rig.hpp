#pragma once

#include "nvmf/spec/status.hpp"
#include "tests/ceph/messages.hpp"
#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::ceph_test {

/// The configuration of the cluster that scripts/ceph has started. Throws Error if there is none.
std::string ceph_conf();

/// Runs one of Ceph's tools on that cluster, and returns its first line of output.
std::string ceph(const std::string& tool, const std::string& arguments);

/// Makes an image of storage::test_disk_bytes, with a name that no other test has.
std::string new_image(const std::string& options = "");

size_t blocklisted_clients();

/// Polls for at most a minute.
testing::AssertionResult eventually(const std::function<bool()>& condition);

/// Keeps the first OSD from running.
class StoppedOsd {
public:
    StoppedOsd();
    StoppedOsd(const StoppedOsd&) = delete;
    StoppedOsd& operator=(const StoppedOsd&) = delete;
    ~StoppedOsd();

private:
    pid_t pid_;
};

/// Another client of the cluster, which is stopped in the midst of writing, with the image's exclusive lock.
class FrozenWriter {
public:
    explicit FrozenWriter(const std::string& image);
    FrozenWriter(const FrozenWriter&) = delete;
    FrozenWriter& operator=(const FrozenWriter&) = delete;
    ~FrozenWriter();

    const std::string& address() const { return address_; }
    bool is_blocklisted() const;

    /// Lets it go on, and waits for its end.
    testing::AssertionResult fails_on_waking() const;

private:
    pid_t pid_ = 0;
    std::string address_;
};

/// A gateway_program, and the hosts that are connected to it. Its log is shown if the test fails.
class GatewayProcess {
public:
    /// `folder` is made if need be, and keeps the state from one process to the next.
    GatewayProcess(std::string folder, const std::string& configuration);
    GatewayProcess(const GatewayProcess&) = delete;
    GatewayProcess& operator=(const GatewayProcess&) = delete;
    ~GatewayProcess();

    Message ask(Ask ask, sim::Order order = {}, unsigned host = 0);
    spec::Status run(sim::Order order, unsigned host = 0) {
        return ask(Ask::io, std::move(order), host).head.status;
    }
    std::string control(const std::string& request);
    void reload(const std::string& configuration);

    template <class T>
    T admin(sim::Order order) {
        const Message reply = ask(Ask::admin, std::move(order));
        EXPECT_EQ(reply.head.status, 0);
        T value{};
        std::memcpy(&value, reply.data.data(), std::min(sizeof value, reply.data.size()));
        return value;
    }

    /// The ANA log: "1 optimized 1 3, 2 inaccessible 2" has namespaces 1 and 3 in group 1.
    std::string ana();
    bool serves(uint32_t nsid);

    /// The letter that fills the range, which starts at block 0; otherwise what is wrong.
    std::string letter(uint32_t nsid, uint32_t blocks = 1);

    void freeze();
    void resume();

private:
    const std::string folder_;
    FileDescriptor socket_;
    pid_t pid_ = 0;
};

}  // namespace nvmeofd::ceph_test
