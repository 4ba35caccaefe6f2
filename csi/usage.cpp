#include "csi/usage.hpp"

namespace nvmeofd::csi {

Usage Usage::of(const v1::VolumeCapability& capability) {
    using Mode = v1::VolumeCapability::AccessMode;
    const Mode::Mode mode = capability.access_mode().mode();
    if (mode == Mode::UNKNOWN || !(capability.has_block() || capability.has_mount()))
        rpc::bad_request("a volume capability with an access type and an access mode is required");

    Usage usage{.is_block = capability.has_block(),
                .filesystem = capability.mount().fs_type(),
                .read_only = mode == Mode::SINGLE_NODE_READER_ONLY || mode == Mode::MULTI_NODE_READER_ONLY,
                .many_nodes = mode == Mode::MULTI_NODE_READER_ONLY || mode == Mode::MULTI_NODE_MULTI_WRITER};
    usage.many_paths = usage.many_nodes || mode == Mode::SINGLE_NODE_MULTI_WRITER;
    const auto refuse = [](const char* message) { throw Refusal(Refusal::Kind::unsupported, message); };
    if (!Mode::Mode_IsValid(mode) || mode == Mode::MULTI_NODE_SINGLE_WRITER)
        refuse("that access mode is not supported");
    if (mode == Mode::MULTI_NODE_MULTI_WRITER && !usage.is_block)
        refuse(
            "several nodes would destroy a filesystem that they all write; ReadWriteMany needs volumeMode "
            "Block");
    if (!usage.filesystem.empty() && usage.filesystem != "ext4" && usage.filesystem != "xfs")
        refuse("the filesystem has to be ext4 or xfs");
    usage.label = fmt::format("csi {} {}", Mode::Mode_Name(mode),
                              usage.is_block ? "block" : "mount:" + usage.filesystem);
    return usage;
}

}  // namespace nvmeofd::csi
