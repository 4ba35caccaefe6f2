// Any stream into the PDU reader, which has to find the same PDUs in it wherever it is cut.

#include <utility>
#include <vector>

#include "core/error.hpp"
#include "nvmf/spec/pdu_reader.hpp"

namespace nvmeofd::fuzz {
namespace {

namespace pdu = spec::tcp;
using Bytes = std::span<const std::byte>;

constexpr size_t longest_stream = 400;

/// A reader's handler that writes down all that it is told.
class Transcript {
public:
    bool begin(const std::byte* header, uint32_t data_bytes, std::byte*& destination) {
        NVMEOFD_ASSERT(!ended_);
        add({header, pdu::load<pdu::Header>(header).header_bytes});
        data_ = std::vector<std::byte>(data_bytes <= longest_stream ? data_bytes : 0);  // no room to spare
        destination = data_.data();
        ended_ = data_bytes > longest_stream;
        return !ended_;
    }

    bool end(bool intact) {
        add(data_);
        text += intact ? "intact" : "damaged";
        return true;
    }

    void violated(const pdu::Violation& violation, Bytes header) {
        NVMEOFD_ASSERT(!std::exchange(ended_, true) && header.size() <= pdu::Termination::most_data_bytes);
        add(header);
        text += violation.what;
    }

    void terminated(const pdu::Termination& termination) {
        NVMEOFD_ASSERT(!std::exchange(ended_, true));
        add(std::as_bytes(std::span(&termination, 1)));
    }

    std::string text;

private:
    void add(Bytes bytes) { text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size()); }

    std::vector<std::byte> data_;
    bool ended_ = false;
};

/// In a first piece of `first` bytes, and then in pieces of `rest`. With `in_place`, data is received where
/// the reader wants it.
template <pdu::Sender sender>
std::string read(uint8_t digests, Bytes stream, size_t first, size_t rest, bool in_place) {
    pdu::PduReader<sender> reader(digests);
    Transcript transcript;
    for (size_t size = first; !stream.empty(); size = rest) {
        const Bytes piece = stream.first(std::min(size, stream.size()));
        stream = stream.subspan(piece.size());
        const size_t placed = in_place ? std::min(reader.wanted_data().size(), piece.size()) : 0;
        std::copy_n(piece.begin(), placed, reader.wanted_data().begin());
        // A copy of its own, so that reading past it is caught.
        const std::vector<std::byte> staged(piece.begin() + placed, piece.end());
        reader.read(placed, staged, transcript);
    }
    return transcript.text;
}

template <pdu::Sender sender>
void check(uint8_t digests, Bytes stream) {
    const std::string whole = read<sender>(digests, stream, stream.size(), 0, false);
    for (const bool in_place : {false, true}) {
        for (size_t cut = 1; cut < stream.size(); ++cut)
            NVMEOFD_ASSERT(read<sender>(digests, stream, cut, stream.size(), in_place) == whole);
        for (const size_t size : {1, 3, 7, 25})
            NVMEOFD_ASSERT(read<sender>(digests, stream, size, size, in_place) == whole);
    }
}

}  // namespace
}  // namespace nvmeofd::fuzz

/// The first byte has the digests that were agreed, and in bit 2 whether the controller is the sender.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace nvmeofd::fuzz;
    if (size == 0) return 0;
    const Bytes stream = std::as_bytes(std::span(data + 1, std::min(size - 1, longest_stream)));
    const uint8_t digests = data[0] & pdu::both_digests;
    data[0] & 4 ? check<pdu::Sender::controller>(digests, stream) : check<pdu::Sender::host>(digests, stream);
    return 0;
}
