#include "core/error.hpp"

#include <cstdlib>
#include <system_error>

#include "core/log.hpp"

namespace nvmeofd {

std::string errno_text(int code) {
    return std::generic_category().message(code);
}

void throw_errno(std::string_view what, int code) {
    throw Error(fmt::format("{}: {}", what, errno_text(code)), code);
}

void invariant_broken(const char* condition, const char* file, int line) {
    log::error("internal error at {}:{}: expected {}", file, line, condition);
    std::abort();
}

}  // namespace nvmeofd
