#pragma once

#include <grpcpp/server_context.h>

#include <memory>
#include <optional>
#include <utility>

#include "server/access/budget.h"
#include "server/grpc/event_loop.h"
#include "server/grpc/incoming.h"
#include "server/grpc/rule.h"

namespace gantry::rpc {

/// Stands for the header x-mq-namespace in a call that a slave passes on.
inline constexpr const char* kRelayedNamespaceHeader = "gantry-relayed-namespace-bin";

/// One call, from the wait for its client until gRPC has finished with it. Handlers may hold it
/// for longer; it then ignores them. It reaches its handler only through the loop's Door, and no
/// request of it is read before its headers have let it in.
class Call : public Interruptible,
             protected Budget::Share,
             public std::enable_shared_from_this<Call> {
 public:
  Call(EventLoop& loop, const Rule& rule) : loop_(loop), rule_(rule) {}

  /// Metadata, peer and deadline. Valid while the call is not gone().
  [[nodiscard]] const grpc::ServerContext& context() const { return context_; }
  /// `/package.Service/Method`
  [[nodiscard]] std::string_view method() const { return rule_.method; }
  /// Numeric, without a port. Behind a listed load balancer it is the one in the PROXY header.
  [[nodiscard]] std::string clientAddress() const;
  /// The last value of a header, or nothing.
  [[nodiscard]] std::string_view header(const char* name) const;
  /// That of a RocketMQ client.
  [[nodiscard]] std::string_view space() const;
  void addTrailer(const char* name) { context_.AddTrailingMetadata(name, "1"); }
  /// The client has cancelled, its deadline has passed, or the call has ended.
  [[nodiscard]] bool gone() const { return gone_; }
  /// Keeps it from being interrupted.
  void shelter() {
    if (listed_) loop_.interruptible.erase(*std::exchange(listed_, std::nullopt));
  }

  /// Null without an ACL.
  [[nodiscard]] const acl::Identity* identity() const { return identity_.get(); }
  [[nodiscard]] broker::Actor actor() const;
  /// Whether the caller may make this request now.
  Status permit(const Rule::Message& request);
  /// For a call that has waited its turn. False if it is gone, or has now been turned away.
  bool stillAllowed();
  /// Ends the call if a new ACL no longer allows it.
  void reconsider();

 protected:
  static grpc::Status interruption() {
    return {grpc::StatusCode::UNAVAILABLE, "the broker is stopping or has changed its role"};
  }
  /// Makes it ignore its handler from now on.
  void giveUp() { gone_ = true; }

  /// Returns the tag for the request that waits for a client.
  void* await();
  /// Returns the tag for an operation, whose method must call end() last.
  template <typename Owner>
  void* begin(MethodCompletion<Owner>& completion) {
    ++operations_;
    return completion.tag();
  }
  void end();

  /// Judges the call by its headers. Returns false, after turnAway(), unless it gets in.
  bool enter();
  /// From now on a change of the broker's role interrupts it.
  void expose() { listed_ = loop_.interruptible.insert(loop_.interruptible.end(), this); }
  /// Returns false, after turnAway(), if `verdict` is an error.
  bool passes(const Status& verdict);
  /// A probe counts towards no limit, so only so many may wait for their request.
  void awaitProbe(bool waits);
  [[nodiscard]] bool censors() const { return identity_ && rule_.censor; }
  void censor(Rule::Message& response) const;
  /// Its answer is on its way, and stands whatever becomes of the ACL.
  void settle();
  void evict() override;

  /// A client has come. Wait for the next one, and start on this one.
  virtual void started() = 0;
  /// Ends the call with a refusal, and lets go of its handler.
  virtual void turnAway(const Error& why, const grpc::Status& status) = 0;
  virtual void ended() {}

  EventLoop& loop_;
  const Rule& rule_;
  grpc::ServerContext context_;

 private:
  bool authenticate(acl::Guard& guard, const std::string& peer);
  Status takePlace(const std::string& peer);
  [[nodiscard]] Status authorize() const;
  void onAccepted(bool ok);
  void onDone(bool ok);

  std::shared_ptr<Call> self_;
  std::optional<std::list<Interruptible*>::iterator> listed_;
  std::optional<std::list<Call*>::iterator> revocable_;
  std::optional<std::list<Call*>::iterator> awaitedProbe_;
  std::shared_ptr<const acl::Identity> identity_;
  Needs needs_;  ///< Of the last request that had any.
  int operations_ = 0;
  bool gone_ = false;
  MethodCompletion<Call> accepted_{*this, &Call::onAccepted};
  MethodCompletion<Call> done_{*this, &Call::onDone};
};

/// Interrupts every call that is not sheltered.
void interruptCalls(EventLoop& loop);

}  // namespace gantry::rpc
