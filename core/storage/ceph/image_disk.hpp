#pragma once

#include "core/storage/ceph/session.hpp"
#include "core/storage/disk.hpp"

namespace nvmeofd::storage::ceph {

/// An RBD image or snapshot. Making it blocks, and fails as client.hpp says.
class ImageDisk final : public Disk {
public:
    /// Until claim(), only measure() may be used.
    ImageDisk(std::shared_ptr<Session> session, const std::string& image, const std::string& snapshot,
              bool read_only);

    /// Takes exclusive access to the image until this object is destroyed. Fails as Session::Claim does.
    void claim();

    /// Only once it is claimed.
    std::unique_ptr<Channel> attach(Engine& engine) override;
    Geometry measure() override;
    void sync() override {}

    const std::string& id() const { return id_; }

private:
    // The image is closed before the claim is given up.
    const std::shared_ptr<Session> session_;
    std::optional<Session::Claim> claim_;
    const std::unique_ptr<Image> image_;
    const std::string id_;
    const bool is_snapshot_;
    const bool read_only_;
};

}  // namespace nvmeofd::storage::ceph
