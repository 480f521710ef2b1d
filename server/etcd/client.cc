#include "server/etcd/client.h"

#include <fmt/format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "third_party/etcd/rpc.grpc.pb.h"
#include "wire/rules.h"

namespace gantry::etcd {
namespace {

namespace pb = etcdserverpb;
using namespace std::chrono_literals;

/// A member may have passed a call on to a leader that is frozen. The next leader adds a second to
/// every lease, so this leaves time to try again.
constexpr auto kCallTimeout = 1s;
/// Checking a password is slow by design, so it gets longer, and a bad one is not tried often.
constexpr auto kAuthenticateTimeout = 3s;
constexpr auto kAuthenticatePause = 2s;
constexpr auto kConnectWait = 200ms;
constexpr auto kReloadInterval = 400ms;

std::shared_ptr<grpc::Channel> channelTo(const Endpoint& endpoint) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 400);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // Replaces a connection whose other end has vanished. etcd allows a ping every 5 s.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 5000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto credentials = endpoint.tls
                               ? grpc::SslCredentials({.pem_root_certs = endpoint.pems.authorities,
                                                       .pem_private_key = endpoint.pems.key,
                                                       .pem_cert_chain = endpoint.pems.certificate})
                               : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel("dns:///" + endpoint.address, credentials, arguments);
}

/// `prefix` ends in a slash.
pb::KeyRange keysUnder(const std::string& prefix) {
  pb::KeyRange range;
  range.set_key(prefix);
  range.set_range_end(prefix);
  ++range.mutable_range_end()->back();
  return range;
}

bool unanswered(const grpc::Status& status) {
  return status.error_code() == grpc::UNAVAILABLE ||
         status.error_code() == grpc::DEADLINE_EXCEEDED || status.error_code() == grpc::CANCELLED;
}

grpc::Status allowing(grpc::StatusCode code, const grpc::Status& status) {
  return status.error_code() == code ? grpc::Status::OK : status;
}

}  // namespace

/// The context of one call, which close() can reach.
class Client::Call {
 public:
  Call(Client& client, std::optional<std::chrono::seconds> timeout) : client_(client) {
    if (timeout) context_.set_deadline(std::chrono::system_clock::now() + *timeout);
    // A member that knows no leader then refuses at once.
    context_.AddMetadata("hasleader", "true");
    const std::lock_guard lock(client_.mutex_);
    if (!client_.token_.empty()) context_.AddMetadata("token", client_.token_);
    if (client_.closed_) context_.TryCancel();
    client_.calls_.insert(&context_);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    const std::lock_guard lock(client_.mutex_);
    client_.calls_.erase(&context_);
  }

  grpc::ClientContext* context() { return &context_; }

 private:
  Client& client_;
  grpc::ClientContext context_;
};

Client::Client(Endpoint endpoint, std::string keyPrefix)
    : endpoint_(std::move(endpoint)),
      keyPrefix_(std::move(keyPrefix) + "/"),
      channel_(channelTo(endpoint_)) {}

Result<Snapshot> Client::exchange(const std::optional<Write>& write) {
  pb::TxnRequest request;
  if (write) {
    pb::TxnRequest::Compare& compare = *request.add_compare();
    compare.set_target(pb::TxnRequest::Compare::TARGET_MOD_REVISION);
    compare.set_key(keyPrefix_ + write->key);
    compare.set_mod_revision(write->entry.revision);
    pb::TxnRequest::Put& put = *request.add_success()->mutable_put();
    put.set_key(compare.key());
    put.set_value(write->entry.value);
    put.set_lease(write->entry.lease);
    *request.add_failure()->mutable_range() = keysUnder(keyPrefix_);
  }
  *request.add_success()->mutable_range() = keysUnder(keyPrefix_);

  pb::TxnResponse response;
  const Status status = attempt([&](grpc::ClientContext* context) {
    grpc::Status outcome = pb::KV::Stub(channel_).Txn(context, request, &response);
    // Taking this for an answer would report that all keys are gone.
    if (outcome.ok() &&
        (response.responses().empty() || !response.responses().rbegin()->has_range())) {
      return grpc::Status(grpc::INTERNAL, "its answer lacks the keys");
    }
    return outcome;
  });
  if (!status) return status.error();

  Snapshot snapshot{response.header().cluster_id(), response.header().revision()};
  for (const pb::KeyValue& stored : response.responses().rbegin()->range().kvs()) {
    if (!stored.key().starts_with(keyPrefix_)) continue;
    snapshot.entries[stored.key().substr(keyPrefix_.size())] = {stored.value(), stored.lease(),
                                                                stored.mod_revision()};
  }
  return snapshot;
}

Status Client::grant(std::int64_t lease, std::chrono::seconds ttl) {
  pb::LeaseGrantRequest request;
  request.set_id(lease);
  request.set_ttl_seconds(ttl.count());
  return attempt([&](grpc::ClientContext* context) {
    pb::Ignored response;
    return allowing(grpc::FAILED_PRECONDITION,
                    pb::Lease::Stub(channel_).LeaseGrant(context, request, &response));
  });
}

Status Client::renew(std::int64_t lease) {
  pb::LeaseId request;
  request.set_id(lease);
  return attempt([&](grpc::ClientContext* context) {
    pb::Lease::Stub stub(channel_);
    const auto stream = stub.LeaseKeepAlive(context);
    stream->WriteLast(request, {});
    for (pb::Ignored response; stream->Read(&response);) {
    }
    return stream->Finish();
  });
}

Status Client::revoke(std::int64_t lease) {
  pb::LeaseId request;
  request.set_id(lease);
  return attempt([&](grpc::ClientContext* context) {
    pb::Ignored response;
    return allowing(grpc::NOT_FOUND,
                    pb::Lease::Stub(channel_).LeaseRevoke(context, request, &response));
  });
}

void Client::watch(const std::function<void()>& changed) {
  Call call(*this, std::nullopt);
  pb::Watch::Stub stub([&] {
    const std::lock_guard lock(mutex_);
    return channel_;
  }());
  const auto stream = stub.Watch(call.context());
  pb::WatchRequest request;
  *request.mutable_create_request() = keysUnder(keyPrefix_);
  stream->Write(request);
  for (pb::WatchResponse response; stream->Read(&response) && !response.canceled();) changed();
  call.context()->TryCancel();
  stream->Finish();
}

void Client::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (grpc::ClientContext* call : calls_) call->TryCancel();
}

void Client::reloadTlsFiles() {
  if (Clock::now() < nextReload_) return;
  nextReload_ = Clock::now() + kReloadInterval;
  Result<Pems> pems = readTlsFiles(endpoint_.options);
  if (!pems || *pems == endpoint_.pems) return;
  endpoint_.pems = std::move(*pems);
  const std::lock_guard lock(mutex_);
  channel_ = channelTo(endpoint_);
}

Status Client::attempt(const std::function<grpc::Status(grpc::ClientContext*)>& rpc) {
  // Reconnecting makes progress only while a thread waits on gRPC, which a call that fails at once
  // does not.
  if (channel_->GetState(/*try_to_connect=*/true) != GRPC_CHANNEL_READY) {
    reloadTlsFiles();
    channel_->WaitForConnected(std::chrono::system_clock::now() + kConnectWait);
  }
  while (true) {
    const bool oldToken = authenticated_;
    grpc::Status status = authenticate();
    if (status.ok()) status = rpc(Call(*this, kCallTimeout).context());
    if (status.ok()) return {};

    // Any failure may be the token's. Versions of etcd differ in the code for one that has expired
    // or is older than a change of roles, and a wiped etcd waits for the token's log entry.
    authenticated_ = false;
    const std::lock_guard lock(mutex_);
    token_.clear();
    if (unanswered(status)) {
      for (grpc::ClientContext* call : calls_) call->TryCancel();
    }
    if (unanswered(status) || !oldToken) return explain(status);
  }
}

grpc::Status Client::authenticate() {
  if (authenticated_ || endpoint_.options.username.empty()) return {};
  if (Clock::now() < refusedUntil_) return refusal_;
  pb::AuthenticateRequest request;
  request.set_name(endpoint_.options.username);
  request.set_password(endpoint_.options.password);
  pb::AuthenticateResponse response;
  grpc::Status status =
      allowing(grpc::FAILED_PRECONDITION,
               pb::Auth::Stub(channel_).Authenticate(Call(*this, kAuthenticateTimeout).context(),
                                                     request, &response));
  if (!status.ok() && !unanswered(status)) {
    refusal_ = status;
    refusedUntil_ = Clock::now() + kAuthenticatePause;
  }
  authenticated_ = status.ok();
  const std::lock_guard lock(mutex_);
  token_ = response.token();
  return status;
}

Error Client::explain(const grpc::Status& status) const {
  const std::string cause = wire::escaped(status.error_message());
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    return {ErrorCode::kUnavailable, "does not answer in time"};
  }
  if (unanswered(status)) return {ErrorCode::kUnavailable, "is unavailable: " + cause};
  const bool aboutUser = status.error_code() == grpc::PERMISSION_DENIED ||
                         status.error_code() == grpc::UNAUTHENTICATED ||
                         status.error_code() == grpc::INVALID_ARGUMENT;
  if (!aboutUser) return {ErrorCode::kPermissionDenied, "refuses: " + cause};
  return {ErrorCode::kPermissionDenied,
          fmt::format("refuses: {}. Check etcdUsername ({}) and etcdPassword, and that the user "
                      "may read and write the keys under {}",
                      cause, wire::quoted(endpoint_.options.username), wire::quoted(keyPrefix_))};
}

}  // namespace gantry::etcd
