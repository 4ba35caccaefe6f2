#include <liburing.h>

#include <vector>

#include "core/error.hpp"
#include "net/reactor.hpp"

namespace nvmeofd::net {
namespace {

class SocketRing : public io_uring {
public:
    SocketRing() : io_uring{} {
        // Events wait for our next system call instead of interrupting the poller, and a flag in shared
        // memory says that there are some (Linux 5.19).
        io_uring_params parameters{.cq_entries = 4096,
                                   .flags = IORING_SETUP_CQSIZE | IORING_SETUP_COOP_TASKRUN |
                                            IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL};
        const int result = io_uring_queue_init_params(2 * Reactor::most_transfers, this, &parameters);
        if (result < 0) throw_errno("cannot set up io_uring for sockets", -result);
    }
    SocketRing(const SocketRing&) = delete;
    SocketRing& operator=(const SocketRing&) = delete;
    ~SocketRing() { io_uring_queue_exit(this); }
};

/// A multishot poll for each socket, so that a turn without events makes no system call. A batch of transfers
/// makes one.
class RingReactor final : public Reactor {
public:
    explicit RingReactor(Poller& poller) : watch_(poller, ring_.ring_fd, [] {}) {}

    void add(int socket, Client& client) override {
        if (static_cast<size_t>(socket) >= watched_.size()) watched_.resize(socket + 1);
        watched_[socket].client = &client;
        start_polling(socket);
    }

    void remove(int socket) override {
        io_uring_sqe& entry = next_entry();
        // POLL_REMOVE fails while the poll has an event pending, and leaves it holding the socket.
        io_uring_prep_cancel64(&entry, poll_id(socket), 0);
        entry.user_data = ignored_id;
        watched_[socket] = {nullptr, watched_[socket].generation + 1};
        // Queued entries name the socket by its number, which is about to be reused.
        submit();
    }

    bool poll() override {
        constexpr unsigned held_back = IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW;
        bool any = false;
        while ((IO_URING_READ_ONCE(*ring_.sq.kflags) & held_back) || io_uring_sq_ready(&ring_)) {
            submit();
            any |= reap();
            // Repeat only for what an overflow has delayed, so that no hang-up stays unreported.
            if (!io_uring_cq_has_overflow(&ring_) && !io_uring_sq_ready(&ring_)) return true;
        }
        return reap() || any;
    }

    void receive(std::span<Transfer> transfers) override { run(transfers, IORING_OP_RECVMSG, MSG_DONTWAIT); }

    void send(std::span<Transfer> transfers) override {
        run(transfers, IORING_OP_SENDMSG, MSG_DONTWAIT | MSG_NOSIGNAL);
    }

private:
    /// A socket's number is reused, so the generation tells the events of an earlier socket apart.
    struct Watched {
        Client* client = nullptr;
        uint32_t generation = 0;
    };

    /// An entry's user data is this, or the address of a Transfer, or a poll's id, which is odd.
    static constexpr uint64_t ignored_id = 0;

    uint64_t poll_id(int socket) const {
        return uint64_t{watched_[socket].generation} << 32 | static_cast<uint32_t>(socket) << 1 | 1;
    }

    io_uring_sqe& next_entry() {
        if (io_uring_sq_space_left(&ring_) == 0) submit();
        return *io_uring_get_sqe(&ring_);
    }

    void start_polling(int socket) {
        io_uring_sqe& entry = next_entry();
        io_uring_prep_poll_multishot(&entry, socket, Readiness::wanted);
        entry.user_data = poll_id(socket);
    }

    /// Returns once the kernel has taken every queued entry.
    void submit() {
        do {
            const int error = -io_uring_submit_and_get_events(&ring_);
            const bool passing = error == EAGAIN || error == EBUSY || error == EINTR || error == ENOMEM;
            if (error > 0 && !passing) throw_errno("cannot submit to io_uring", error);
        } while (io_uring_sq_ready(&ring_));
    }

    /// With MSG_DONTWAIT each entry completes within its submission, so this loop does not wait.
    void run(std::span<Transfer> transfers, int opcode, unsigned flags) {
        for (Transfer& transfer : transfers) {
            io_uring_sqe& entry = next_entry();
            io_uring_prep_rw(opcode, &entry, transfer.socket, &transfer.message, 1, 0);
            entry.msg_flags = flags;
            io_uring_sqe_set_data(&entry, &transfer);
        }
        for (unfinished_ = transfers.size(); unfinished_; reap()) submit();
    }

    bool reap() {
        unsigned count = 0;
        unsigned head = 0;
        const io_uring_cqe* completion = nullptr;
        io_uring_for_each_cqe(&ring_, head, completion) {
            if (completion->user_data & 1) {
                polled(*completion);
            } else if (completion->user_data != ignored_id) {
                static_cast<Transfer*>(io_uring_cqe_get_data(completion))->result = completion->res;
                --unfinished_;
            }
            ++count;
        }
        io_uring_cq_advance(&ring_, count);
        return count > 0;
    }

    void polled(const io_uring_cqe& completion) {
        const auto socket = static_cast<int>(static_cast<uint32_t>(completion.user_data) >> 1);
        if (completion.user_data != poll_id(socket)) return;
        const bool failed = completion.res < 0 && completion.res != -ECANCELED;
        watched_[socket].client->ready(
            {failed ? POLLERR : static_cast<unsigned>(std::max(completion.res, 0))});
        // The kernel ends a multishot poll when the completion queue overflows.
        if (!failed && !(completion.flags & IORING_CQE_F_MORE)) start_polling(socket);
    }

    SocketRing ring_;
    Watch watch_;
    std::vector<Watched> watched_;  ///< by descriptor
    size_t unfinished_ = 0;
};

}  // namespace

std::unique_ptr<Reactor> create_ring_reactor(Poller& poller) {
    return std::make_unique<RingReactor>(poller);
}

}  // namespace nvmeofd::net
