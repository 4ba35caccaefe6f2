#include "core/endpoint.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string/predicate.hpp>

#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd {

Transport take_scheme(std::string_view& text) {
    constexpr std::string_view separator = "://";
    const size_t end = text.find(separator);
    if (end == std::string_view::npos) return Transport::rdma;
    const std::string_view scheme = text.substr(0, end);
    text.remove_prefix(end + separator.size());
    for (const Transport transport : {Transport::rdma, Transport::tcp}) {
        if (boost::iequals(scheme, name_of(transport))) return transport;
    }
    throw Error(fmt::format("there is no transport {}: write tcp://ADDRESS or rdma://ADDRESS", quote(scheme)),
                EINVAL);
}

}  // namespace nvmeofd
