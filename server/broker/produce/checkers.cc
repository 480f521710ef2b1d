#include "server/broker/produce/checkers.h"

#include <utility>

#include "server/broker/ownership.h"

namespace gantry::broker {
namespace {

constexpr std::size_t kUnprovenAskedAtOnce = 8;

/// Another account's producer is not asked even if it is an admin's: it would not know the
/// transaction, and might roll it back. A producer with no account is asked once ACL is turned off.
bool answersFor(const Actor& actor, const Checkers::Subject& subject) {
  const bool stranger =
      !subject.account.empty() && !actor.account.empty() && actor.account != subject.account;
  return !stranger && mayActFor(actor, subject.account) && mayPublish(actor, subject.topic);
}

/// A request without a name may be an operator's, which says nothing of a producer's silence.
bool comesFrom(const v1::EndTransactionRequest& request, const Checker& checker, bool asked) {
  if (!request.producer().empty()) return request.producer() == checker.producer;
  return asked && request.check_number() != 0;
}

}  // namespace

Checkers::Members::iterator Checkers::add(Checker checker, std::int64_t intervalMs) {
  CheckPacer pacer(checker.silentWhenUnsure, intervalMs);
  members_.push_front({std::move(checker), std::move(pacer)});
  byName_[members_.front().checker.producer].push_back(&members_.front());
  return members_.begin();
}

void Checkers::remove(Members::iterator member) {
  const auto named = byName_.find(member->checker.producer);
  std::erase(named->second, &*member);
  if (named->second.empty()) byName_.erase(named);
  members_.erase(member);
}

Checkers::Member* Checkers::senderOf(const Subject& subject) const {
  const auto named = byName_.find(absl::string_view(subject.sender.data(), subject.sender.size()));
  if (subject.sender.empty() || named == byName_.end()) return nullptr;
  const auto newest = std::find_if(named->second.rbegin(), named->second.rend(), [&](Member* one) {
    return answersFor(one->checker.actor, subject);
  });
  return newest == named->second.rend() ? nullptr : *newest;
}

std::vector<Checkers::Member*> Checkers::choose(const Subject& subject) {
  const auto available = [&](const Member& member) {
    return answersFor(member.checker.actor, subject) && member.checker.ready();
  };
  // Only the sender knows whether the local transaction is still running.
  if (Member* sender = senderOf(subject)) {
    sender->pacer.prove();
    if (!sender->pacer.hasRoom(subject.repeated) || !sender->checker.ready()) return {};
    return {sender};
  }

  std::vector<Members::iterator> chosen;
  const auto proven = std::ranges::find_if(members_, [&](const Member& member) {
    return member.pacer.proven() && member.pacer.hasRoom(subject.repeated) && available(member);
  });
  if (proven != members_.end()) {
    chosen.push_back(proven);
  } else if (std::ranges::any_of(members_, [&](const Member& member) {
               return member.pacer.proven() && available(member);
             })) {
    return {};
  }
  // Unproven producers may have no checker, so they are asked beside a proven one, and never in its
  // place.
  if (chosen.empty() || subject.repeated) {
    const std::size_t most = chosen.size() + kUnprovenAskedAtOnce;
    for (auto one = members_.begin(); one != members_.end() && chosen.size() < most; ++one) {
      if (!one->pacer.proven() && one->pacer.hasRoom(subject.repeated) && available(*one)) {
        chosen.push_back(one);
      }
    }
  }
  std::vector<Member*> asked;
  for (const Members::iterator member : chosen) {
    members_.splice(members_.end(), members_, member);
    asked.push_back(&*member);
  }
  return asked;
}

CheckPacer::Answer Checkers::hear(std::uint64_t hold, const std::string& sender,
                                  const v1::EndTransactionRequest& request, std::int64_t nowMs) {
  CheckPacer::Answer heard;
  const auto tell = [&](Member& member) {
    if (!comesFrom(request, member.checker, member.pacer.wasAsked(hold))) {
      if (request.decision() == v1::DECISION_COMMIT ||
          request.decision() == v1::DECISION_ROLLBACK) {
        member.pacer.withdraw(hold);
      }
      return;
    }
    const CheckPacer::Answer answer = member.pacer.answer(hold, nowMs);
    heard.outstanding |= answer.outstanding;
    heard.unknown.insert(heard.unknown.end(), answer.unknown.begin(), answer.unknown.end());
  };
  // Most transactions are decided by their senders, which need not cost a look at every member.
  const auto named = byName_.find(sender);
  if (named != byName_.end() && request.check_number() == 0 &&
      (request.producer().empty() || request.producer() == sender)) {
    for (Member* member : named->second) tell(*member);
  } else {
    for (Member& member : members_) tell(member);
  }
  return heard;
}

}  // namespace gantry::broker
