#pragma once

#include <algorithm>
#include <optional>

#include "nvmf/spec/tcp.hpp"

namespace nvmeofd::spec::tcp {

enum class Sender : uint8_t { host, controller };

/// Splits what one side sends after ICReq and ICResp into PDUs, and checks their lengths and digests. The
/// stream may be cut anywhere. It holds one header at most: data goes straight to where its handler wants it.
///
/// A handler has these members:
///
///     bool begin(const std::byte* header, uint32_t data_bytes, std::byte*& destination)
///         For a header whose digest is right. If there is data, it sets `destination` to room for all of it.
///         It returns false to read no further.
///     bool end(bool intact)
///         After the PDU's last byte. `intact` is false if the data digest is wrong. It returns as begin().
///     void violated(const Violation& violation, std::span<const std::byte> header)
///     void terminated(const Termination& termination)
///         Nothing is read after either.
template <Sender sender>
class PduReader {
public:
    explicit PduReader(uint8_t digests = 0)
        : digests_(digests), header_digest_bytes_(digests & header_digest ? digest_bytes : 0) {}

    bool between_pdus() const { return stage_ == Stage::header && gathered_ == 0; }

    /// Where the next bytes of the stream belong, if they are data. Receiving them there saves a copy.
    std::span<std::byte> wanted_data() const {
        return stage_ == Stage::data ? std::span(next_, data_.data() + data_.size()) : std::span<std::byte>();
    }

    /// The first `placed` bytes of wanted_data() have been received, and `bytes` follow them.
    template <class Handler>
    [[gnu::always_inline]] void read(size_t placed, std::span<const std::byte> bytes, Handler& handler) {
        if (placed) took_data(placed, handler);
        while (!bytes.empty()) {
            switch (stage_) {
            case Stage::header: read_header(bytes, handler); break;
            case Stage::padding: skip_padding(bytes); break;
            case Stage::data: read_data(bytes, handler); break;
            case Stage::digest: read_digest(bytes, handler); break;
            case Stage::stopped: return;
            }
        }
    }

    /// Ignores the rest of the stream, and forgets the destination.
    void stop() { stage_ = Stage::stopped; }

private:
    using Bytes = std::span<const std::byte>;
    enum class Stage : uint8_t { header, padding, data, digest, stopped };

    static constexpr bool from_host = sender == Sender::host;
    static constexpr PduType termination =
        from_host ? PduType::host_termination : PduType::controller_termination;

    /// 0 for a type that this sender may not send now.
    static constexpr uint8_t header_bytes_of(PduType type) {
        if (from_host && type == PduType::command) return sizeof(CommandPdu);
        const bool known = from_host ? type == PduType::host_data
                                     : type == PduType::controller_data || type == PduType::response ||
                                           type == PduType::ready_to_transfer;
        return known || type == termination ? sizeof(DataPdu) : 0;
    }

    /// The next `size` bytes in one piece, or null if `bytes` ends before them. Follow it with consume().
    [[gnu::always_inline]] const std::byte* gather(Bytes& bytes, size_t size) {
        if (gathered_ == 0 && bytes.size() >= size) [[likely]] {
            return bytes.data();
        }
        const size_t count = std::min(bytes.size(), size - std::min<size_t>(size, gathered_));
        std::copy_n(bytes.begin(), count, pieces_.begin() + gathered_);
        gathered_ += count;
        bytes = bytes.subspan(count);
        return gathered_ >= size ? pieces_.data() : nullptr;
    }

    [[gnu::always_inline]] void consume(Bytes& bytes, size_t size) {
        if (gathered_ == 0) bytes = bytes.subspan(size);
        gathered_ = 0;
    }

    template <class Handler>
    [[gnu::always_inline]] void read_header(Bytes& bytes, Handler& handler) {
        const std::byte* start = gather(bytes, sizeof(Header));
        if (!start) return;
        const auto header = load<Header>(start);
        if (header.header_bytes != header_bytes_of(header.type) || !header.header_bytes) [[unlikely]] {
            return refuse(handler, unexpected(header), {start, sizeof header});
        }
        const size_t size = header.header_bytes + (header.type == termination ? 0 : header_digest_bytes_);
        start = gather(bytes, size);
        if (!start) return;
        consume(bytes, size);
        if (header.type == termination) [[unlikely]] {
            stop();
            return handler.terminated(load<Termination>(start));
        }

        uint32_t data_bytes = 0;
        if (const std::optional<Violation> wrong = check(header, start, size, data_bytes)) [[unlikely]] {
            return refuse(handler, *wrong, {start, size});
        }
        std::byte* destination = nullptr;
        if (!handler.begin(start, data_bytes, destination)) return stop();
        if (data_bytes == 0) return finish(handler, true);
        data_ = {destination, data_bytes};
        next_ = destination;
        padding_ = header.data_offset - size;
        stage_ = padding_ ? Stage::padding : Stage::data;
    }

    static Violation unexpected(const Header& header) {
        if (header_bytes_of(header.type))
            return bad_field(offsetof(Header, header_bytes), "a header length that does not fit its type");
        if (header.type == (from_host ? PduType::connection_request : PduType::connection_response))
            return {FatalError::sequence, 0, "a second initialization"};
        return bad_field(offsetof(Header, type), "a PDU of an unknown type");
    }

    /// `size` includes the header digest.
    [[gnu::always_inline]] std::optional<Violation> check(const Header& header, const std::byte* start,
                                                          size_t size, uint32_t& data_bytes) const {
        const bool has_data = header.bytes != size;
        const uint8_t expected = digests_ & (has_data ? both_digests : header_digest);
        if (header_digest_bytes_ && (header.flags & header_digest)) {
            const auto digest = load<uint32_t>(start + header.header_bytes);
            if (digest != digest_of({start, header.header_bytes}))
                return Violation{FatalError::header_digest, digest, "a wrong header digest"};
        }
        if ((header.flags & both_digests) != expected) [[unlikely]] {
            return bad_field(offsetof(Header, flags), "other digests than were agreed");
        }
        if (!has_data) return std::nullopt;
        if (header.bytes < size) return bad_field(offsetof(Header, bytes), "a PDU shorter than its header");
        if (header.data_offset < size || header.data_offset % 4)
            return bad_field(offsetof(Header, data_offset), "data at a wrong offset");
        const uint32_t overhead = header.data_offset + (expected & data_digest ? digest_bytes : 0);
        if (header.bytes <= overhead)
            return bad_field(offsetof(Header, bytes), "a PDU too short for its data");
        data_bytes = header.bytes - overhead;
        return std::nullopt;
    }

    void skip_padding(Bytes& bytes) {
        const size_t count = std::min<size_t>(bytes.size(), padding_);
        bytes = bytes.subspan(count);
        padding_ -= count;
        if (padding_ == 0) stage_ = Stage::data;
    }

    template <class Handler>
    [[gnu::always_inline]] void read_data(Bytes& bytes, Handler& handler) {
        const size_t count = std::min<size_t>(bytes.size(), data_.data() + data_.size() - next_);
        std::memcpy(next_, bytes.data(), count);
        bytes = bytes.subspan(count);
        took_data(count, handler);
    }

    template <class Handler>
    [[gnu::always_inline]] void took_data(size_t count, Handler& handler) {
        next_ += count;
        if (next_ != data_.data() + data_.size()) return;
        if (!(digests_ & data_digest)) return finish(handler, true);
        stage_ = Stage::digest;
    }

    template <class Handler>
    void read_digest(Bytes& bytes, Handler& handler) {
        const std::byte* const digest = gather(bytes, digest_bytes);
        if (!digest) return;
        consume(bytes, digest_bytes);
        finish(handler, load<uint32_t>(digest) == digest_of(data_));
    }

    template <class Handler>
    [[gnu::always_inline]] void finish(Handler& handler, bool intact) {
        stage_ = Stage::header;
        if (!handler.end(intact)) stop();
    }

    template <class Handler>
    void refuse(Handler& handler, const Violation& violation, Bytes header) {
        stop();
        handler.violated(violation, header);
    }

    uint8_t digests_;
    uint8_t header_digest_bytes_;
    Stage stage_ = Stage::header;
    uint8_t gathered_ = 0;  ///< how much of a header or a digest is in `pieces_`
    uint8_t padding_ = 0;
    std::byte* next_ = nullptr;
    std::span<std::byte> data_;
    std::array<std::byte, sizeof(CommandPdu) + digest_bytes> pieces_;
};

}  // namespace nvmeofd::spec::tcp
