#include "server/access/guard.h"

#include <fmt/format.h>

#include "server/access/rocketmq_signature.h"
#include "wire/proof.h"
#include "wire/rules.h"

namespace gantry::access {
namespace {

bool grants(Permission held, Permission anyOf) {
  return (static_cast<unsigned>(held) & static_cast<unsigned>(anyOf)) != 0;
}

Permission lookUp(const Account::Permissions& named, std::string_view name, Permission otherwise) {
  const auto found = named.find(name);
  return found == named.end() ? otherwise : found->second;
}

/// A broadcasting member's progress is the group `<group>@<name>`.
std::string_view baseOf(std::string_view group) { return group.substr(0, group.find('@')); }

/// The group whose retries or dead letters `topic` holds.
std::optional<std::string_view> groupOf(std::string_view topic) {
  for (const std::string_view prefix : {wire::kRetryPrefix, wire::kDeadLetterPrefix}) {
    if (topic.starts_with(prefix)) return topic.substr(prefix.size());
  }
  return std::nullopt;
}

Error lacks(const Account& account, std::string_view right) {
  return {ErrorCode::kPermissionDenied, fmt::format("account {} lacks {} in the ACL file",
                                                    wire::quoted(account.accessKey), right)};
}

Status checkGroup(const Account& account, std::string_view group) {
  const std::string_view base = baseOf(group);
  if (grants(lookUp(account.groups, base, account.defaultGroupPermission), Permission::kSub)) {
    return {};
  }
  return lacks(account, "SUB on group " + wire::quoted(base));
}

Status checkTopic(const Account& account, Need::Kind kind, std::string_view topic) {
  const auto [wanted, text] = kind == Need::kPublish ? std::pair(Permission::kPub, "PUB")
                              : kind == Need::kSubscribe
                                  ? std::pair(Permission::kSub, "SUB")
                                  : std::pair(Permission::kPubSub, "PUB or SUB");
  if (grants(lookUp(account.topics, topic, account.defaultTopicPermission), wanted)) return {};
  return lacks(account, fmt::format("{} on topic {}", text, wire::quoted(topic)));
}

// Many ACL files let every account use any group. That must not open other teams' dead letters.
Status checkGroupTopic(const Account& account, const Need& need, std::string_view group) {
  if (need.kind == Need::kPublish) return lacks(account, "PUB on topic " + wire::quoted(need.name));
  if (Status member = checkGroup(account, group); !member) return member;
  if (need.kind != Need::kSubscribe || account.groups.contains(baseOf(group))) return {};
  const auto readable = [](const auto& entry) { return grants(entry.second, Permission::kSub); };
  if (grants(account.defaultTopicPermission, Permission::kSub) &&
      std::ranges::all_of(account.topics, readable)) {
    return {};
  }
  return lacks(account, "a groupPerms entry for " + wire::quoted(baseOf(group)));
}

}  // namespace

Guard::Guard(Policy policy, const Clock& clock, std::string secret)
    : policy_(std::move(policy)), clock_(clock), challenges_(std::move(secret)) {}

const Account* Guard::find(std::string_view accessKey) const {
  const auto found = policy_.accounts.find(accessKey);
  return found == policy_.accounts.end() ? nullptr : &found->second;
}

std::variant<Identity, Unproven> Guard::authenticate(const Claim& claim) {
  Identity identity{.address = std::string(claim.strict ? "" : claim.address)};
  if (policy_.whiteAddresses.contains(identity.address)) return identity;

  // RocketMQ's signature can be replayed, so it opens only its own protocol.
  const auto proof = wire::Proof::parse(claim.authorization);
  const auto foreign = claim.scheme == Claim::Scheme::kRocketMq
                           ? RocketMqSignature::parse(claim.authorization)
                           : std::nullopt;
  if (!proof && !foreign) {
    return Unproven{
        "this server has aclEnable, and the call has no credentials. Give the client "
        "an access key and its secret key"};
  }
  const GuessLimits::Source source{claim.address, claim.connection,
                                   proof ? proof->accessKey : foreign->accessKey};
  const Account* account = find(source.accessKey);
  if (account != nullptr) identity.accessKey = account->accessKey;
  if (account != nullptr && account->whiteAddresses.contains(identity.address)) return identity;
  if (const auto verdict = guesses_.judge(source, clock_.steadyMs());
      verdict != GuessLimits::Verdict::kCheck) {
    return Unproven{.why = GuessLimits::kRefusal,
                    .postponed = verdict == GuessLimits::Verdict::kPostpone};
  }

  // An unknown key takes as long as a wrong secret, and gets the same answer.
  const std::string_view secret = account != nullptr ? std::string_view(account->secretKey) : "-";
  const bool signedRight =
      proof ? proof->isSignedWith(secret, claim.method) : foreign->isSignedWith(secret, claim.date);
  if (!signedRight || account == nullptr) {
    guesses_.noteWrong(source, clock_.steadyMs());
    return Unproven{"the access key is unknown, or the secret key is wrong"};
  }
  if (proof && !challenges_.take(proof->challenge, proof->count)) {
    return Unproven{"the proof has been used, or its challenge is out of date", true};
  }
  if (foreign) {
    const Status dated = dates_.take(account->accessKey, claim.address, claim.date, clock_.nowMs());
    if (!dated) return Unproven{dated.error().message()};
  }
  guesses_.noteRight(source);
  identity.secretKey = secret;
  return identity;
}

Status Guard::authorize(const Identity& identity, const Need& need) const {
  if (policy_.whiteAddresses.contains(identity.address)) return {};
  const Account* account = find(identity.accessKey);
  if (account != nullptr && account->whiteAddresses.contains(identity.address)) return {};
  if (account == nullptr || account->secretKey != identity.secretKey) {
    return Error(ErrorCode::kPermissionDenied,
                 "the ACL file has changed, and no longer admits these credentials");
  }
  if (account->admin || need.kind == Need::kAccount) return {};
  if (need.kind == Need::kAdmin) return lacks(*account, "`admin: true`");
  if (need.kind == Need::kGroup) return checkGroup(*account, need.name);
  if (need.name == wire::kTraceTopic && !account->topics.contains(need.name)) {
    // The trace topic has data about every topic, so no default permission opens it.
    return lacks(*account, fmt::format("a topicPerms entry for {}", wire::kTraceTopic));
  }
  const std::optional<std::string_view> group = groupOf(need.name);
  if (group && !account->topics.contains(need.name)) return checkGroupTopic(*account, need, *group);
  return checkTopic(*account, need.kind == Need::kInspect ? Need::kSubscribe : need.kind,
                    need.name);
}

Actor Guard::actorOf(std::shared_ptr<const Identity> identity) const {
  const Account* account = find(identity->accessKey);
  Actor actor{.account = identity->accessKey,
              .admin = authorize(*identity, {Need::kAdmin}).ok(),
              .quota = account != nullptr ? account->quota : Quota()};
  actor.mayPublish = [this, identity = std::move(identity)](std::string_view topic) {
    return authorize(*identity, {Need::kPublish, std::string(topic)}).ok();
  };
  return actor;
}

}  // namespace gantry::access
