#include "core/uuid.hpp"

#include <bit>
#include <boost/uuid/uuid_io.hpp>

namespace nvmeofd {

/// Boost sets these bits only inside its generators, which cannot be given the bytes.
Uuid version_4_uuid(Uuid bytes) {
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes;
}

std::string uuid_text(const Uuid& uuid) {
    return boost::uuids::to_string(std::bit_cast<boost::uuids::uuid>(uuid));
}

std::string uuid_nqn(const Uuid& uuid) {
    return "nqn.2014-08.org.nvmexpress:uuid:" + uuid_text(uuid);
}

}  // namespace nvmeofd
