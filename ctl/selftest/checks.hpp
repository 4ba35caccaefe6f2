#pragma once

#include "ctl/selftest/private_target.hpp"
#include "ctl/selftest/report.hpp"
#include "ctl/tools/target_options.hpp"

namespace nvmeofd::selftest {

/// Every multiple of the block up to `largest`. The first `essential` are the ones to try however slow the
/// device is: all small ones, and those at and beside each power of two.
struct TransferSizes {
    TransferSizes(uint32_t block_bytes, uint32_t largest);

    std::vector<uint32_t> all;
    size_t essential = 0;
};

/// The checks that our initiator runs against a private target. Each makes its own connections, returns what
/// it has covered, and throws Error with the cause if it fails.
class Checks {
public:
    /// `duration` is that of a measurement.
    Checks(PrivateTarget& target, Duration duration);

    std::string connect();
    std::string admission();
    std::string sizes();
    std::string wrap_around();
    std::string disconnects();
    std::string sleep();
    Speed speed();

    /// No check keeps a load going for longer, unless the device is so slow that its essential part does.
    static Duration longest_load(Duration duration) { return 5 * duration; }

private:
    Duration time_asleep() const;

    PrivateTarget& target_;
    Duration duration_;
    tools::TargetOptions options_;
};

/// "4170 IOPS at 4 x 32; ...".
std::string describe(const Speed& speed);

}  // namespace nvmeofd::selftest
