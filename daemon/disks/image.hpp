#pragma once

#include "config/model.hpp"
#include "core/random.hpp"
#include "core/storage/open.hpp"
#include "daemon/state/state.hpp"

namespace nvmeofd::storage::ceph {
class Session;
}

namespace nvmeofd::disks {

/// What an RBD image brings with it from its cluster, where other disks have it in the state directory.
struct ImageState {
    state::Label label;

    /// Another gateway serves it. The disk can only be measured then, and there is no record or store.
    bool standby = false;
    target::NamespaceRecord record;
    std::shared_ptr<target::RecordStore> store;
};

struct OpenedImage {
    storage::OpenedDisk disk;
    ImageState state;
};

/// Blocks, and fails as core/storage/open.hpp says. An image is labelled the first time.
///
/// One that lacks the `expected` fingerprint, if there is one, is neither labelled nor claimed: it comes
/// back on standby, to be refused.
OpenedImage open_image(const std::shared_ptr<storage::ceph::Session>& session,
                       const config::Namespace& wanted, bool standby, Random& random,
                       const std::string& expected = {});

}  // namespace nvmeofd::disks
