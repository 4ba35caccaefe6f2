#include "core/storage/nvme/quirks.hpp"

#include <algorithm>
#include <initializer_list>

namespace nvmeofd::storage::nvme {

// The models are those for which Linux 6.12 does the same.
Quirks quirks_of(PciId id) {
    const auto is_among = [id](std::initializer_list<uint32_t> models) {
        return std::ranges::count(models, uint32_t{id.vendor} << 16 | id.device) != 0;
    };
    constexpr uint16_t apple = 0x106b;  // other entry sizes, shared identifiers, or one command at a time
    return {.unsupported = id.vendor == apple,
            .no_write_zeroes = is_among({0x144d'a809, 0x144d'a80b, 0x144d'a822, 0x15b7'2001, 0x1987'5019,
                                         0x1987'5021, 0x1c5c'1504, 0x1c5c'1d59, 0x1cc4'6302, 0x1cc4'6303,
                                         0x1d97'2263, 0x2646'5016, 0x2646'5018, 0x2646'501a, 0x2646'501b,
                                         0x2646'501e, 0x2646'502f, 0x8086'5845, 0x8086'f1a5}),
            .no_descriptor_list = is_among({0x126f'2263, 0x1b4b'1092, 0x1bb1'0100}),
            .slow_to_disable =
                is_among({0x144d'a821, 0x144d'a822, 0x1bb1'0100, 0x1c58'0003, 0x1c58'0023, 0x1c5f'0540})};
}

}  // namespace nvmeofd::storage::nvme
