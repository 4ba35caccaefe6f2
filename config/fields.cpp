// Every configuration key, as {key, member, format, description, flags}. Reading, writing, diffing and the
// JSON Schema all come from these tables. A key's default is its member's initial value.
//
// To add a key, give it a member in config/model.hpp, an entry here and a line in docs/configuration.md.
// Then run config_test, which says how to update config/config.schema.json.
#include "config/fields.hpp"

#include "config/formats.hpp"

namespace nvmeofd::config {
namespace {

constexpr size_t max_name_bytes = 128;

/// A member of a member.
template <class Outer, class Inner>
auto nested(Outer outer, Inner inner) {
    return [ outer, inner ](auto& owner) -> auto& {
        return owner.*outer.*inner;
    };
}

auto of_image(std::string Image::*member) {
    return nested(&Namespace::image, member);
}

std::string referral_label(const Endpoint& referral) {
    return referral.address.empty() ? "" : referral.text();
}

}  // namespace

const FieldTable<Listener> listener_table{
    .fields = {{"name", &Listener::name, as::text(max_name_bytes),
                "By default ADDRESS:PORT, after tcp:// for TCP."},
               {"address", nested(&Listener::endpoint, &Endpoint::address), as::address, "", required},
               {"port", nested(&Listener::endpoint, &Endpoint::port), as::port(), "", always_written},
               {"ana", &Listener::ana, as::ana_states(), "States by ANA group; the others are optimized."},
               {"gateway", &Listener::gateway, as::integer(1, max_gateways),
                "The gateway that has this address.", own_diff},
               {"discovery", &Listener::discovery, as::one_of<DiscoveryScope>(),
                "Whether discovery here lists all listeners, or only this one."},
               {"transport", nested(&Listener::endpoint, &Endpoint::transport), as::one_of<Transport>()},
               {"subsystems", &Listener::subsystems, as::list(as::nqn).with("uniqueItems", true),
                "NQNs of the only subsystems that it serves, beside those that name it; by default all."},
               {"tls", &Listener::tls, as::one_of<Tls>(), "Whether hosts may or must use TLS. Only for TCP."},
               {"discovery_port", &Listener::discovery_port, as::integer(0, UINT16_MAX),
                "Where discovery is answered too; 0 is nowhere. Only for TCP."}},
    .check = check_listener,
    .write_order = {"name", "transport", "address", "port", "gateway", "discovery"}};

const FieldTable<Endpoint> referral_table{
    .fields = {{"address", &Endpoint::address, as::address, "", required},
               {"port", &Endpoint::port, as::port(), "", always_written},
               {"transport", &Endpoint::transport, as::one_of<Transport>()}},
    .check = check_referral,
    .write_order = {"transport"}};

const FieldTable<Qos> qos_table{
    .fields = {{"iops", &Qos::iops, as::integer(1, max_iops)},
               {"bandwidth", &Qos::bandwidth, as::bandwidth, "A size per second."}}};

const FieldTable<Host> host_table{
    .fields =
        {{"nqn", &Host::nqn, as::nqn, "", required},
         {"dhchap_key", &Host::dhchap_key, as::dhchap_key, "The host must prove that it has this key."},
         {"dhchap_ctrl_key", &Host::dhchap_ctrl_key, as::dhchap_key,
          "Lets the host authenticate the controller."},
         {"dhchap_hash", &Host::dhchap_hash, as::one_of<auth::Hash>(), "The only hash to accept."},
         {"dhchap_group", &Host::dhchap_group, as::dhchap_group(),
          "The only Diffie-Hellman group to accept."},
         {"tls_key", &Host::tls_key, as::tls_key, "On TCP the host must use TLS, with this key."},
         {"tls_derivation", &Host::tls_derivation, as::one_of<auth::Derivation>(),
          "How the host derives its PSK, where its identity does not tell. compat is libnvme 1.7 to 1.15."},
         {"qos", &Host::qos, as::object(qos_table), "Limits for this host, over the whole subsystem."}},
    .check = check_host};

const FieldTable<NamespaceHost> namespace_host_table{
    .fields = {{"nqn", &NamespaceHost::nqn, as::nqn, "", required},
               {"read_only", &NamespaceHost::read_only, as::boolean}}};

const FieldTable<Namespace> namespace_table{
    .fields = {{"nsid", &Namespace::nsid, as::integer(1, spec::max_nsid), "", required},
               {"type", &Namespace::type, as::one_of<NamespaceType>(), "", required | disk_location},
               {"path", &Namespace::path, as::path, "", disk_location},
               {"size", &Namespace::size, as::size().with("minimum", 512)},
               {"uuid", &Namespace::uuid, as::uuid, "", disk_identity},
               {"nguid", &Namespace::nguid, as::nguid, "", disk_identity},
               {"eui64", &Namespace::eui64, as::eui64, "", disk_identity},
               {"block_size", &Namespace::block_size, as::block_size,
                "By default 512, unless the disk needs more.", disk_identity},
               {"read_only", &Namespace::read_only, as::boolean},
               {"ana_group", &Namespace::ana_group, as::integer(1, spec::max_ana_group)},
               {"reservations", &Namespace::reservations, as::boolean},
               {"hosts", &Namespace::hosts, as::list(as::object(namespace_host_table)),
                "Who sees it; by default every host of the subsystem."},
               {"qos", &Namespace::qos, as::object(qos_table), "Limits over all hosts together."},
               {"pool", of_image(&Image::pool), as::ceph_name, "", rbd_only | disk_location},
               {"rados_namespace", of_image(&Image::rados_namespace), as::ceph_name, "",
                rbd_only | disk_location},
               {"image", of_image(&Image::name), as::ceph_name, "", rbd_only | disk_location},
               {"snapshot", of_image(&Image::snapshot), as::ceph_name,
                "Served read-only, in place of the image.", rbd_only | disk_location},
               {"user", of_image(&Image::user), as::ceph_user, "The Ceph user; by default admin.", rbd_only},
               {"ceph_config", of_image(&Image::ceph_config), as::path, "By default /etc/ceph/ceph.conf.",
                rbd_only | disk_location},
               {"pci_address", nested(&Namespace::ssd, &Ssd::pci_address), as::pci_address, "",
                nvme_only | disk_location},
               {"device_nsid", nested(&Namespace::ssd, &Ssd::nsid), as::integer(1, UINT32_MAX - 1),
                "The namespace of the SSD.", nvme_only | disk_location},
               {"device_serial", nested(&Namespace::ssd, &Ssd::serial), as::ascii(max_serial_bytes),
                "The SSD's serial number. Another SSD at that address is left to the kernel.", nvme_only}},
    .check = check_namespace,
    .write_order = {"nsid", "type", "path", "pool", "rados_namespace", "image", "snapshot", "user",
                    "ceph_config", "pci_address", "device_nsid", "device_serial"},
    .diff_order = {"size", "uuid", "nguid", "eui64", "block_size", "user"}};

const FieldTable<ControllerIds> controller_ids_table{
    .fields = {{"min", &ControllerIds::min, as::integer(1, spec::max_controller_id), "",
                always_written | read_by_check},
               {"max", &ControllerIds::max, as::integer(1, spec::max_controller_id), "",
                always_written | read_by_check}},
    .check = [](const Node& entry, ControllerIds& ids) {
        ids = read_controller_ids(entry["min"], entry["max"]);
    }};

const FieldTable<Subsystem> subsystem_table{
    .fields = {{"nqn", &Subsystem::nqn, as::nqn, "", required},
               {"serial", &Subsystem::serial, as::ascii(max_serial_bytes),
                "By default random, made once and kept."},
               {"model", &Subsystem::model, as::ascii(max_model_bytes)},
               {"hosts", &Subsystem::hosts, as::list(as::object(host_table)), "Who may connect.", own_diff},
               {"allow_any_host", &Subsystem::allow_any_host, as::boolean,
                "Admits hosts that are not listed."},
               {"listeners", &Subsystem::listeners,
                as::list(as::text(max_name_bytes)).with("uniqueItems", true),
                "Names of the listeners that serve it; by default all."},
               {"controller_ids", &Subsystem::controller_ids, as::object(controller_ids_table),
                "Keep these apart between servers that share an NQN."},
               {"max_io_queues", &Subsystem::max_io_queues, as::integer(1, spec::max_io_queues),
                "For each controller."},
               {"namespaces", &Subsystem::namespaces, as::list(as::object(namespace_table)), "", own_diff},
               {"require_authentication", &Subsystem::require_authentication, as::boolean,
                "Refuses a host that has no key."},
               {"volume", &Subsystem::volume, as::volume_name,
                "The volume that it serves. The volume service writes it."}},
    .write_order = {"nqn", "volume", "serial", "model", "listeners", "controller_ids", "max_io_queues",
                    "allow_any_host", "require_authentication"},
    .diff_order = {"serial", "model", "allow_any_host", "require_authentication"}};

const FieldTable<Pollers> pollers_table{
    .fields = {{"cpus", &Pollers::cpus, as::cpus(), "One poller is pinned to each.", needs_restart},
               {"buffer_memory", &Pollers::buffer_memory, as::size(16 * MiB),
                "The most buffer memory for each poller.", needs_restart},
               {"spin_microseconds", &Pollers::spin_microseconds, as::integer(0, 1'000'000),
                "The longest that an idle poller spins before it sleeps. Without it, ten times what a sleep "
                "costs, from 50 to 1000.",
                needs_restart},
               {"io_thread_cpus", &Pollers::io_thread_cpus, as::cpus(),
                "Where io_uring's kernel threads run.", needs_restart}}};

const FieldTable<Rdma> rdma_table{
    .fields = {
        {"provider", &Rdma::provider, as::one_of<Provider>(), "How queue pairs are made and driven.",
         needs_restart},
        {"max_connections", &Rdma::max_connections, as::integer(2, 1'000'000),
         "The most queues open at once, over all hosts and both transports.", needs_restart},
        {"shared_receive_queue", &Rdma::shared_receive_queue, as::boolean,
         "Whether connections share a receive queue. By default it depends on the driver.", needs_restart},
        {"shared_completion_queue", &Rdma::shared_completion_queue, as::boolean,
         "Whether connections share a completion queue. By default it depends on the driver.", needs_restart},
        {"send_with_invalidate", &Rdma::send_with_invalidate, as::boolean,
         "Whether responses invalidate the host's key when it asks. By default it depends on the driver.",
         needs_restart},
        {"relaxed_ordering", &Rdma::relaxed_ordering, as::boolean,
         "Whether buffers allow PCIe relaxed ordering. By default it depends on the driver.", needs_restart},
        {"single_threaded_queues", &Rdma::single_threaded_queues, as::boolean,
         "Whether the library may leave out its locks. By default it depends on the driver.",
         needs_restart}}};

const FieldTable<Endpoint> metrics_table{
    .fields = {{"address", &Endpoint::address, as::address, "", always_written},
               {"port", &Endpoint::port, as::port(), "", always_written}},
    .defaults = {"127.0.0.1", default_metrics_port}};

const FieldTable<Gateway> gateway_table{
    .fields = {{"id", &Gateway::id, as::integer(1, max_gateways), "", required},
               {"lease_seconds", &Gateway::lease_seconds, as::integer(2, 300),
                "How long a silent gateway keeps its ANA groups."}}};

const FieldTable<Pool> pool_table{
    .fields = {{"name", &Pool::name, as::pool_name, "", required},
               {"type", &Pool::type, as::one_of<PoolType>(), "", required},
               {"path", &Pool::path, as::folder, "For directory."},
               {"volume_group", &Pool::volume_group, as::lvm_name, "For lvm_thin."},
               {"thin_pool", &Pool::thin_pool, as::lvm_name, "For lvm_thin."},
               {"pool", nested(&Pool::ceph, &Image::pool), as::ceph_name, "For rbd: the Ceph pool."},
               {"rados_namespace", nested(&Pool::ceph, &Image::rados_namespace), as::ceph_name, "For rbd."},
               {"user", nested(&Pool::ceph, &Image::user), as::ceph_user, "For rbd; by default admin."},
               {"ceph_config", nested(&Pool::ceph, &Image::ceph_config), as::path,
                "For rbd; by default /etc/ceph/ceph.conf."},
               {"max_provisioned_percent", &Pool::max_provisioned_percent, as::integer(1, 100'000),
                "The most that the volumes' sizes may add up to, in percent of the pool's size."}},
    .check = check_pool};

const FieldTable<RemoteClient> remote_client_table{
    .fields = {{"name", &RemoteClient::name, as::plain_name, "The name in its certificate.", required},
               {"pools", &RemoteClient::pools, as::list(as::pool_name),
                "The only pools that it may see and use.", required}}};

const FieldTable<RemoteManagement> remote_management_table{
    .fields = {
        {"address", nested(&RemoteManagement::endpoint, &Endpoint::address), as::address, "", required},
        {"port", nested(&RemoteManagement::endpoint, &Endpoint::port), as::port(), "", always_written},
        {"certificates", &RemoteManagement::certificates, as::folder,
         "The folder that `nvmeofctl certificates` fills."},
        {"clients", &RemoteManagement::clients, as::list(as::object(remote_client_table)),
         "Who may connect."}}};

const FieldTable<Config> config_table{
    .fields = {{"$schema", as::text(4095).schema, ""},
               {"version", {{"$ref", "#/$defs/version"}}, "The format of this file."},
               {"listeners", &Config::listeners,
                as::list(as::object(listener_table)).with("maxItems", max_listeners), "Where hosts connect.",
                in_drop_in | own_diff},
               {"referrals", &Config::referrals, as::list(as::object(referral_table), referral_label),
                "Other discovery controllers to send hosts to.", own_diff},
               {"subsystems", &Config::subsystems, as::list(as::object(subsystem_table)),
                "What is exported, and to whom.", in_drop_in | own_diff},
               {"pollers", &Config::pollers, as::object(pollers_table), "The I/O threads.", own_diff},
               {"rdma", &Config::rdma, as::object(rdma_table), "", own_diff},
               {"metrics", &Config::metrics, as::object(metrics_table), "Turns on the Prometheus endpoint."},
               {"log_level", &Config::log_level, as::one_of<log::Level>(),
                "The least severe messages to log."},
               {"gateway", &Config::gateway, as::object(gateway_table),
                "Makes this machine one of several that serve the same RBD images."},
               {"require_authentication", &Config::require_authentication, as::boolean,
                "Every subsystem refuses a host that has no key."},
               {"denied_hosts", &Config::denied_hosts, as::list(as::nqn),
                "NQNs that every subsystem refuses, even one that lists them.", in_drop_in | own_diff},
               {"pools", &Config::pools, as::list(as::object(pool_table)).with("maxItems", max_pools),
                "Where volumes are made."},
               {"remote_management", &Config::remote_management, as::object(remote_management_table),
                "Lets clients manage volumes over HTTPS."}},
    .write_order = {"gateway", "listeners", "referrals", "require_authentication"},
    .diff_order = {"require_authentication", "gateway"}};

}  // namespace nvmeofd::config
