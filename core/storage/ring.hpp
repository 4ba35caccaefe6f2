#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/fifo.hpp"
#include "core/poller.hpp"
#include "core/storage/io.hpp"
#include "core/storage/kernel_threads.hpp"

struct io_uring;

namespace nvmeofd::storage {

class PolledRing;

/// One poller's io_uring. It carries only reads and writes, and does not interpret their results.
class Ring {
public:
    /// An open file or device, and whoever waits for its transfers.
    class Client {
    public:
        /// `result` is the count of bytes, or a negated errno value. It may submit more.
        virtual void transferred(Io& io, int result) = 0;

    protected:
        /// `may_block`: the kernel's non-blocking attempt cannot be trusted, so it is left out and
        /// the transfer starts on one of io_uring's own threads.
        /// `writes_through`: a durable write is issued with RWF_DSYNC.
        Client(int descriptor, bool may_block, bool writes_through)
            : descriptor_(descriptor), may_block_(may_block), writes_through_(writes_through) {}
        virtual ~Client() = default;

    private:
        friend class Ring;

        int descriptor_;
        bool may_block_;
        bool writes_through_;
    };

    /// Throws Error where the kernel refuses io_uring.
    explicit Ring(Poller& poller);
    ~Ring();

    MemoryKey register_memory(std::span<std::byte> memory);
    void unregister_memory(MemoryKey key);

    /// Queues a read or write until the next poll(), or until a submission is full. Uses io.scratch[0].
    void submit(Io& io, Client& client);

    /// Prepares for submit_polled(). Returns whether the kernel allows it.
    bool enable_polling();

    /// As submit(), to the disk's poll queues if there is room. The result may be EAGAIN. Not for durable
    /// writes.
    void submit_polled(Io& io, Client& client);

    KernelThreads& threads() { return threads_; }

    const size_t& outstanding() const { return outstanding_; }
    bool idle() const { return outstanding_ == 0; }
    bool poll();

    /// Changes whenever queued transfers are handed to the kernel. Never 0.
    uint64_t batch() const { return batch_; }

private:
    struct Close {
        void operator()(io_uring* ring) const;
    };
    using Handle = std::unique_ptr<io_uring, Close>;

    static Handle create();
    void prepare(Io& io);
    void enter();
    static void transferred(Io& io, int result) {
        reinterpret_cast<Client*>(io.scratch[0])->transferred(io, result);
    }

    Poller& poller_;
    Handle ring_;
    Watch watch_;
    KernelThreads threads_;
    size_t outstanding_ = 0;  ///< in both rings
    uint64_t batch_ = 1;
    Fifo<Io> waiting_for_room_;
    std::vector<MemoryKey> free_keys_;
    std::map<MemoryKey, std::span<std::byte>> registered_;
    std::unique_ptr<PolledRing> polled_;
};

}  // namespace nvmeofd::storage
